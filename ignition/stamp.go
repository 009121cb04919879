package ignition

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"go.yaml.in/yaml/v3"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/userfile"
)

const stampVersion = 1

// stamp says what generated assets were made from.
type stamp struct {
	Version int `json:"version"`
	// Inputs has a digest for each field of the installer's config, and each of
	// the user's manifests. The number of workers may change in a live cluster, so it stands apart.
	Inputs  map[string]string `json:"inputs"`
	Workers int               `json:"workers"`
	Release string            `json:"release"`
	// Cache stands apart too, since a cluster that has booted does without one.
	Cache string `json:"cache,omitempty"`
	// Registry is the add-on, which stands apart because a live cluster can follow a change to it.
	Registry bool `json:"registry,omitempty"`
	// Owner is absent from the stamps of the first release, which passes over it.
	Owner Owner `json:"owner,omitzero"`
}

func newStamp(spec *cluster.Spec, plan cluster.Plan, manifests []manifest) (stamp, error) {
	s := stamp{Version: stampVersion, Inputs: map[string]string{}, Workers: len(plan.NodesOf(cluster.RoleWorker))}
	config, err := spec.InstallerConfig(plan.WithNodes(plan.NodesOf(cluster.RoleMaster)), cluster.Release{}, "")
	if err != nil {
		return s, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(config, &document); err != nil {
		return s, err
	}
	s.addFields("", document.Content[0])
	for _, m := range manifests {
		s.Inputs[m.path] = fmt.Sprintf("%x", sha256.Sum256(m.data))
	}
	return s, nil
}

// addFields goes by values alone, so that comments, quoting and the order of keys are no change.
func (s stamp) addFields(path string, node *yaml.Node) {
	switch node.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			s.addFields(strings.TrimPrefix(path+"."+pair[0].Value, "."), pair[1])
		}
	case yaml.SequenceNode:
		for i, item := range node.Content {
			s.addFields(fmt.Sprintf("%s[%d]", path, i), item)
		}
	default:
		s.Inputs[path] = digestOf(node.Value)
	}
}

func digestOf(value string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(value))) }

// changesTo names the inputs that differ in another stamp.
func (s stamp) changesTo(other stamp) []string {
	all := maps.Clone(other.Inputs)
	maps.Copy(all, s.Inputs)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return s.Inputs[name] == other.Inputs[name] })
}

func (i *Installer) identity() string { return i.Release.Version + " " + i.ReleaseImage() }

func (i *Installer) cacheIdentity() string {
	if i.Cache == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(encode(i.Cache)))
}

func (s stamp) write(dir string) error {
	return renameio.WriteFile(filepath.Join(dir, stampFile), encode(s), privateFile, renameio.WithTempDir(dir))
}

// readStamp returns the zero stamp unless the directory holds assets that Generate finished.
func readStamp(dir string) stamp {
	var s stamp
	data, err := os.ReadFile(filepath.Join(dir, stampFile))
	// A newer format may not fit the struct, and its version is read all the same.
	if err != nil || !isOurs(dir) || (json.Unmarshal(data, &s) != nil && s.Version <= stampVersion) {
		return stamp{}
	}
	return s
}

func (s stamp) checkVersion(dir string) error {
	if s.Version > stampVersion {
		return fault.Invalid("%s has format version %d, and this virtshift knows only %d", dir, s.Version, stampVersion).Remedy("upgrade virtshift")
	}
	return nil
}

// LoadGenerated is Load for the assets that Generate finished in a cluster directory.
func LoadGenerated(clusterDir string) (*Assets, error) {
	dir := filepath.Join(clusterDir, assetsDir)
	origin := readStamp(dir)
	if origin.Version == 0 {
		if _, err := userfile.Read(filepath.Join(dir, stampFile), 0); errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		return nil, fmt.Errorf("%s holds no finished assets", dir)
	}
	if err := origin.checkVersion(dir); err != nil {
		return nil, err
	}
	return Load(dir)
}

// Changes names the config's fields and the manifests that are not what generated assets were made from.
func (a *Assets) Changes(spec *cluster.Spec, plan cluster.Plan) ([]string, error) {
	manifests, err := readManifests(filepath.Dir(a.Dir))
	if err != nil {
		return nil, err
	}
	wanted, err := newStamp(spec, plan, manifests)
	return readStamp(a.Dir).changesTo(wanted), err
}

// Outdated says why an install should not start from generated assets now, or
// nothing if it may. The installer is nil for an install that has started,
// which neither another installer nor another number of workers affects.
func (a *Assets) Outdated(spec *cluster.Spec, plan cluster.Plan, installer *Installer, now time.Time) (string, error) {
	changes, err := a.Changes(spec, plan)
	origin, workers := readStamp(a.Dir), len(plan.NodesOf(cluster.RoleWorker))
	switch valid := a.Validity(); {
	case err != nil:
		return "", err
	case len(changes) > 0:
		return "were made before a change to " + strings.Join(changes, ", "), nil
	case installer != nil && workers != origin.Workers:
		return fmt.Sprintf("were made for %d workers, not %d", origin.Workers, workers), nil
	case installer != nil && installer.identity() != origin.Release:
		return "were made for another release", nil
	case installer != nil && installer.cacheIdentity() != origin.Cache:
		return "were made before a change to the image cache", nil
	case installer != nil && spec.Addons.Registry != origin.Registry:
		return "were made before a change to addons.registry", nil
	case now.Before(valid.NotBefore):
		return "hold certificates that are not valid until " + valid.NotBefore.Format(time.RFC3339), nil
	case !valid.UseBy.IsZero() && now.After(valid.UseBy):
		return "are too old to install from: their first certificates' expiry is " + valid.NotAfter.Format(time.RFC3339), nil
	}
	return "", nil
}
