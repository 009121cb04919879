package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/kube"
)

// Kubeconfig is the path of the user's copy that goes through the proxy.
func (s State) Kubeconfig() string { return filepath.Join(s.dir, "kubeconfig") }

// DirectKubeconfig is the path of the user's copy that does not go through the proxy.
func (s State) DirectKubeconfig() string { return filepath.Join(s.dir, "direct.kubeconfig") }

// Kubeconfigs returns the paths of the user's copies that exist.
func (s State) Kubeconfigs() []string {
	return slices.DeleteFunc([]string{s.Kubeconfig(), s.DirectKubeconfig()}, func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
}

// WriteKubeconfig updates the proxied copy from the kubeconfig at original, and records that the proxy is at url.
func (s State) WriteKubeconfig(original, url string) error {
	if err := s.updateCopy(original, s.Kubeconfig(), url); err != nil {
		return err
	}
	return s.writeFile(s.urlFile(), []byte(url))
}

// WriteDirectKubeconfig updates the direct copy from the kubeconfig at original.
func (s State) WriteDirectKubeconfig(original string) error {
	return s.updateCopy(original, s.DirectKubeconfig(), "")
}

// WriteExposedKubeconfig writes a kubeconfig that connects to an address and verifies the API's name there. It returns the file's path.
// The file is meant for other machines, so it has the administrator's entries and no other logins.
func (s State) WriteExposedKubeconfig(original string, address netip.AddrPort, name string) (string, error) {
	admin, err := loadAdmin(original)
	if err != nil {
		return "", err
	}
	for _, server := range admin.Clusters {
		server.Server, server.TLSServerName = "https://"+address.String(), name
	}
	path := filepath.Join(s.dir, "exposed.kubeconfig")
	return path, s.writeConfig(path, admin)
}

// AddLogin gives the user's copies a context with a user's token, makes that context current, and returns its name.
func (s State) AddLogin(original, user, token string) (context string, err error) {
	admin, err := loadAdmin(original)
	if err != nil {
		return "", err
	}
	adminContext := admin.Contexts[admin.CurrentContext]
	if adminContext == nil {
		return "", fault.Invalid("%s has no context", original).Remedy("put the installer's kubeconfig back")
	}
	// The name has oc's form, so it is never the administrator's, not even for a user who is called admin.
	login := user + "/" + adminContext.Cluster
	if context = user; context == admin.CurrentContext {
		context = login
	}
	if err := s.WriteDirectKubeconfig(original); err != nil {
		return "", err
	}
	for _, path := range s.Kubeconfigs() {
		config, err := load(path)
		if err != nil {
			return "", err
		}
		config.AuthInfos[login] = &api.AuthInfo{Token: token}
		setContext(config, context, adminContext.Cluster, login)
		config.CurrentContext = context
		if err := s.writeConfig(path, config); err != nil {
			return "", err
		}
	}
	return context, nil
}

// updateCopy replaces the administrator's entries in a copy, and keeps the user's own contexts and the current one.
func (s State) updateCopy(original, path, proxyURL string) error {
	admin, err := loadAdmin(original)
	if err != nil {
		return err
	}
	config, err := s.loadCopy(original, path)
	if err != nil {
		return err
	}
	maps.Copy(config.Clusters, admin.DeepCopy().Clusters)
	maps.Copy(config.AuthInfos, admin.AuthInfos)
	for name, context := range admin.Contexts {
		setContext(config, name, context.Cluster, context.AuthInfo)
	}
	if config.Contexts[config.CurrentContext] == nil {
		config.CurrentContext = admin.CurrentContext
	}
	for _, ours := range admin.Clusters {
		// `oc login` adds an entry of its own for the same server.
		for _, server := range config.Clusters {
			if server.Server == ours.Server {
				server.ProxyURL = cmp.Or(proxyURL, ours.ProxyURL)
			}
		}
	}
	return s.writeConfig(path, config)
}

// loadCopy reads a copy. A new copy starts with the contexts of the other copy, or else with those of the original.
func (s State) loadCopy(original, path string) (*api.Config, error) {
	for _, source := range append([]string{path}, s.Kubeconfigs()...) {
		if config, err := load(source); !errors.Is(err, fs.ErrNotExist) {
			return config, err
		}
	}
	config, err := load(original)
	if err != nil {
		return nil, err
	}
	config.CurrentContext = ""
	return config, clientcmd.ResolveLocalPaths(config)
}

// setContext keeps the namespace that the user has chosen for the context.
func setContext(config *api.Config, name, server, user string) {
	if config.Contexts[name] == nil {
		config.Contexts[name] = api.NewContext()
	}
	config.Contexts[name].Cluster, config.Contexts[name].AuthInfo = server, user
}

func loadAdmin(path string) (*api.Config, error) {
	config, err := load(path)
	if err != nil {
		return nil, err
	}
	admin := kube.AdminOnly(config)
	// Relative paths would be wrong from the copy's directory.
	if err := api.FlattenConfig(admin); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return admin, nil
}

func load(path string) (*api.Config, error) {
	config, err := clientcmd.LoadFromFile(path)
	if err != nil && !errors.As(err, new(*fs.PathError)) {
		// The parser's error may quote a key.
		return nil, fault.Invalid("%s cannot be parsed as a kubeconfig", path).Remedy("fix it or, if `virtshift env` made it, delete it")
	}
	return config, err
}

func (s State) writeConfig(path string, config *api.Config) error {
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return s.writeFile(path, text)
}

// writeFile leaves a file alone that has the content already, since oc may be changing it in another shell.
func (s State) writeFile(path string, content []byte) error {
	if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, content) {
		return nil
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o600)
}
