package ignition

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/userfile"
)

const (
	kubeconfigFile = "auth/kubeconfig"
	sshKeyFile     = "auth/virtshift-ssh-key"
	stateFile      = ".openshift_install_state.json"
)

var roles = []cluster.Role{cluster.RoleBootstrap, cluster.RoleMaster, cluster.RoleWorker}

// Assets are the files of one run of the installer, or any three Ignition
// configs. What plain configs lack, such as a kubeconfig, is nil or empty.
type Assets struct {
	Dir string
	// Kubeconfig is the content of the file at KubeconfigPath.
	Kubeconfig []byte
	// SSHKey is the private key, in PEM, that Generate added to the cluster. In
	// the user's assets it is the installer's own, which only bootstrap accepts.
	SSHKey []byte

	configs map[cluster.Role]*config
}

// Load reads and validates bootstrap.ign, master.ign and worker.ign. Its errors match cluster.ErrInvalid.
func Load(dir string) (*Assets, error) {
	a := &Assets{Dir: dir, configs: map[cluster.Role]*config{}}
	var errs []error
	for _, role := range roles {
		errs = append(errs, a.loadConfig(role))
	}
	for name, content := range map[string]*[]byte{kubeconfigFile: &a.Kubeconfig, sshKeyFile: &a.SSHKey} {
		var err error
		if *content, err = userfile.Read(filepath.Join(dir, name), maxConfigBytes); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if a.SSHKey == nil {
		a.SSHKey = installerSSHKey(dir)
	}
	return a, nil
}

// installerSSHKey is the key with which "openshift-install gather bootstrap" logs in, or nil.
func installerSSHKey(dir string) []byte {
	var state struct {
		Pair struct{ Priv []byte } `json:"*tls.BootstrapSSHKeyPair"`
	}
	if data, err := userfile.Read(filepath.Join(dir, stateFile), maxConfigBytes); err != nil || json.Unmarshal(data, &state) != nil {
		return nil
	}
	return state.Pair.Priv
}

func (a *Assets) loadConfig(role cluster.Role) error {
	path := filepath.Join(a.Dir, string(role)+".ign")
	data, err := userfile.Read(path, maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return cluster.Invalidf("%s is missing; ready assets need bootstrap.ign, master.ign and worker.ign, so add it or remove the others", path)
	}
	if err != nil {
		return err
	}
	if a.configs[role], err = parseConfig(data); err != nil {
		return cluster.Invalidf("%s %w", path, err)
	}
	return nil
}

// KubeconfigPath is where the administrator's kubeconfig is, if there is one.
func (a *Assets) KubeconfigPath() string { return filepath.Join(a.Dir, kubeconfigFile) }

// Fingerprint identifies the run: no two runs of the installer share one.
func (a *Assets) Fingerprint() string {
	digest := sha256.New()
	for _, role := range roles {
		digest.Write(a.configs[role].raw)
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}

// SpecVersion is the Ignition spec of a role's config, such as 3.2.0.
func (a *Assets) SpecVersion(role cluster.Role) string { return a.configs[role].version }

// File returns the content that bootstrap.ign holds for a path on the bootstrap node, or nil.
func (a *Assets) File(path string) []byte { return a.configs[cluster.RoleBootstrap].files[path] }

// PullSecret is the secret that the nodes use.
func (a *Assets) PullSecret() cluster.Secret {
	return cluster.Secret(a.File(pullSecretPath))
}

var releaseImageLine = regexp.MustCompile(`(?m)^\s*(?:export )?RELEASE_IMAGE=["']?([^\s"'$]+)`)

// ReleaseImage is the pull spec of the release that the assets install.
func (a *Assets) ReleaseImage() string {
	if match := releaseImageLine.FindSubmatch(a.File("/usr/local/bin/release-image-download.sh")); match != nil {
		return string(match[1])
	}
	return ""
}

// InstallConfig is the install-config that the assets were made from, with the
// installer's defaults filled in and without the pull secret.
func (a *Assets) InstallConfig() []byte {
	var configMap struct{ Data map[string]string }
	if err := yaml.Unmarshal(a.File(bootstrapManifests+"cluster-config.yaml"), &configMap); err != nil {
		return nil
	}
	if config := configMap.Data["install-config"]; config != "" {
		return []byte(config)
	}
	return nil
}

// Domain is the cluster domain in which a role's nodes look for their config server.
func (a *Assets) Domain(role cluster.Role) string {
	for _, remote := range a.configs[role].remotes {
		if address, err := url.Parse(remote); err == nil && address.Port() == configServerPort {
			if domain, ok := strings.CutPrefix(address.Hostname(), "api-int."); ok {
				return domain
			}
		}
	}
	return ""
}
