// Package project reads a cluster directory: which cluster, which host, and which secrets.
package project

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/shell"
	"github.com/virtshift/virtshift/internal/base/userfile"
	"github.com/virtshift/virtshift/internal/release"
)

// The files of a cluster directory.
const (
	InstallConfigFile = "install-config.yaml"
	SettingsFile      = "virtshift.yaml"
)

// ErrNotCluster says that a directory is absent, or holds no config.
var ErrNotCluster = errors.New("is not a cluster directory")

// Project is a cluster directory, read.
type Project struct {
	// Dir is absolute, with symbolic links resolved, so that it is the same by any route.
	Dir  string
	Spec *cluster.Spec
	// Assets are the user's if UserAssets is set, and otherwise those that an earlier run left in assets/, or nil.
	Assets     *ignition.Assets
	UserAssets bool
	// DefaultSpec says that the directory has no config, and Spec is the default.
	DefaultSpec bool
	// AssetsErr says why the user's ready assets cannot be used.
	AssetsErr error
	// NameFlag is the name that LoadAs was given.
	NameFlag string
	// ReleaseFlag beats the Spec's release.
	ReleaseFlag string
	// Release is what PinRelease chose. It is zero if the user brings the installer.
	Release release.Release
	// fetching lets one step at a time fetch the release. The others would take the first for another command.
	fetching sync.Mutex
}

// Load reads either form of cluster directory. With neither, its error matches ErrNotCluster.
func Load(dir, uriFlag string) (*Project, error) { return LoadAs(dir, uriFlag, "") }

// LoadAs is Load with a name, if it is not empty, in place of metadata.name.
func LoadAs(dir, uriFlag, nameFlag string) (*Project, error) {
	p, err := inspect(dir, uriFlag, nameFlag)
	switch {
	case err != nil:
		return nil, err
	case p.AssetsErr != nil:
		return nil, p.AssetsErr
	case p.DefaultSpec:
		return nil, p.noConfig()
	}
	return p, nil
}

// Inspect is Load for preflight, which goes on with no config or with unusable assets.
func Inspect(dir, uriFlag string) (*Project, error) { return inspect(dir, uriFlag, "") }

func inspect(dir, uriFlag, nameFlag string) (*Project, error) {
	p, input, err := open(dir, uriFlag)
	if err != nil {
		return nil, err
	}
	p.NameFlag, input.Name = nameFlag, cmp.Or(nameFlag, input.Name)
	if p.DefaultSpec {
		p.Spec, err = cluster.DefaultSpec(input)
		return p, err
	}
	if p.Spec, err = cluster.Parse(input); err != nil {
		return nil, errors.Join(err, p.AssetsErr)
	}
	if !p.UserAssets {
		// Whatever is wrong with an earlier run's assets, EnsureAssets makes them again or says so.
		p.Assets, _ = ignition.LoadGenerated(p.Dir)
	} else if p.AssetsErr == nil {
		p.AssetsErr = p.adoptUserAssets()
	}
	return p, nil
}

// Identify names a directory's cluster and its libvirt, even if the rest of its config is broken.
func Identify(dir, uriFlag string) (absoluteDir, name, uri string, err error) {
	p, input, err := open(dir, uriFlag)
	if err != nil {
		return "", "", "", err
	}
	if p.DefaultSpec {
		return "", "", "", cmp.Or(p.AssetsErr, p.noConfig())
	}
	name, uri, err = cluster.Identify(input)
	return p.Dir, name, uri, err
}

// URI is libvirt's, for a command that needs no cluster directory but heeds one
// if it is in it. A file that is too broken to tell is an error, never the default host.
func URI(dir, uriFlag string) (string, error) {
	if uriFlag != "" {
		return uriFlag, nil
	}
	_, input, err := open(dir, "")
	switch {
	case errors.Is(err, ErrNotCluster):
		input = cluster.Input{EnvironmentURI: os.Getenv("LIBVIRT_DEFAULT_URI")}
	case err != nil:
		return "", err
	}
	return cluster.ResolveURI(input)
}

// open reads the files, and leaves parsing them to its caller.
func open(dir, uriFlag string) (*Project, cluster.Input, error) {
	absolute, err := ResolveDir(dir)
	if err != nil {
		return nil, cluster.Input{}, err
	}
	p := &Project{Dir: absolute}
	input := cluster.Input{Name: storedName(absolute), Dir: absolute, Home: os.Getenv("HOME"), URI: uriFlag, EnvironmentURI: os.Getenv("LIBVIRT_DEFAULT_URI")}
	var configErr, settingsErr error
	input.InstallConfig, configErr = readYAML(filepath.Join(dir, InstallConfigFile))
	input.Settings, settingsErr = readYAML(filepath.Join(dir, SettingsFile))
	p.loadUserAssets()
	if input.InstallConfig.Data == nil && p.Assets != nil {
		input.InstallConfig = p.embeddedConfig()
	}
	p.DefaultSpec = input.InstallConfig.Data == nil
	return p, input, errors.Join(configErr, settingsErr)
}

// ResolveDir gives a directory the one spelling that a record holds.
func ResolveDir(dir string) (string, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(absolute); err != nil || !info.IsDir() {
		return "", fault.Invalid("%s %w: there is no directory at that path", absolute, ErrNotCluster).Remedy("check --dir, or make one with virtshift init")
	}
	return filepath.EvalSymlinks(absolute)
}

// readYAML gives nil Data for an absent file.
func readYAML(path string) (cluster.File, error) {
	data, err := userfile.Read(path, cluster.MaxYAMLBytes)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return cluster.File{Name: path, Data: data}, err
}

func (p *Project) has(name string) bool {
	_, err := os.Lstat(filepath.Join(p.Dir, name))
	return err == nil
}

func (p *Project) noConfig() error {
	if p.UserAssets {
		return fault.Invalid("nothing in %s names the cluster: bootstrap.ign holds no install-config", p.Dir).
			Remedy("add an %s with metadata.name and baseDomain", InstallConfigFile)
	}
	remedy := "run virtshift init, or name another directory with --dir"
	// After `init --dir demo`, it is easy to forget the --dir.
	below, _ := fs.Glob(os.DirFS(p.Dir), "*/"+InstallConfigFile)
	switch {
	case p.has("install-config.yml"):
		remedy = "rename install-config.yml"
	case p.has(".openshift_install_state.json"):
		remedy = "the installer has consumed the config, so finish with openshift-install create ignition-configs"
	case len(below) == 1:
		remedy = "there is one below it, so add --dir " + shell.Quote(filepath.Join(p.Dir, filepath.Dir(below[0])))
	}
	return fault.Invalid("%s %w: it has neither %s nor bootstrap.ign, master.ign and worker.ign", p.Dir, ErrNotCluster, InstallConfigFile).Remedy("%s", remedy)
}
