package ignition

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/virtshift/virtshift/cluster"
)

const stampVersion = 1

// stamp says what generated assets were made from.
type stamp struct {
	Version int `json:"version"`
	// Config is a digest of the installer's config and the user's manifests.
	// It leaves out the workers, whose number may change in a live cluster.
	Config  string `json:"config"`
	Workers int    `json:"workers"`
	Release string `json:"release"`
}

func newStamp(spec *cluster.Spec, plan cluster.Plan, manifests []manifest) (stamp, error) {
	config, err := spec.InstallerConfig(plan.WithNodes(plan.NodesOf(cluster.RoleMaster)), cluster.Release{}, "")
	digest := sha256.New()
	digest.Write(config)
	for _, m := range manifests {
		digest.Write(fmt.Appendf(nil, "%q %q", m.path, m.data))
	}
	return stamp{Version: stampVersion, Config: fmt.Sprintf("%x", digest.Sum(nil)), Workers: len(plan.NodesOf(cluster.RoleWorker))}, err
}

func (i *Installer) identity() string { return i.Release.Version + " " + i.ReleaseImage() }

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
		return cluster.Invalidf("%s has format version %d, and this virtshift knows only %d; upgrade virtshift", dir, s.Version, stampVersion)
	}
	return nil
}

// LoadGenerated is Load for the assets that Generate finished in a cluster directory.
func LoadGenerated(clusterDir string) (*Assets, error) {
	dir := filepath.Join(clusterDir, assetsDir)
	origin := readStamp(dir)
	if origin == (stamp{}) {
		return nil, fmt.Errorf("%s holds no finished assets", dir)
	}
	if err := origin.checkVersion(dir); err != nil {
		return nil, err
	}
	return Load(dir)
}

// Outdated says why an install should not start from generated assets now, or
// nothing if it may. The installer is nil for an install that has started,
// which neither another installer nor another number of workers affects.
func (a *Assets) Outdated(spec *cluster.Spec, plan cluster.Plan, installer *Installer, now time.Time) (string, error) {
	manifests, err := readManifests(filepath.Dir(a.Dir))
	if err != nil {
		return "", err
	}
	origin := readStamp(a.Dir)
	wanted, err := newStamp(spec, plan, manifests)
	switch valid := a.Validity(); {
	case err != nil:
		return "", err
	case wanted.Config != origin.Config:
		return "were made from another config, subnet or set of manifests", nil
	case installer != nil && wanted.Workers != origin.Workers:
		return fmt.Sprintf("were made for %d workers, not %d", origin.Workers, wanted.Workers), nil
	case installer != nil && installer.identity() != origin.Release:
		return "were made for another release", nil
	case now.Before(valid.NotBefore):
		return "hold certificates that are not valid until " + valid.NotBefore.Format(time.RFC3339), nil
	case !valid.UseBy.IsZero() && now.After(valid.UseBy):
		return "are too old to install from: their first certificates' expiry is " + valid.NotAfter.Format(time.RFC3339), nil
	}
	return "", nil
}
