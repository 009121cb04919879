package readiness

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/userfile"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/guest/proxy"
	"github.com/virtshift/virtshift/internal/guest/watch"
)

// trustIngress adds the routers' CA to the kubeconfig, as the installer does at the end of an install, and
// to the copies that env has handed out. Without the CA, `oc login` refuses the OAuth server, which is
// behind a route. A kubeconfig of the user's own making is never edited.
func (w waiter) trustIngress(ctx context.Context, api watch.API) {
	if dir, generated := ignition.GeneratedDir(w.Files.Dir); !generated || dir != w.Files.Assets.Dir {
		return
	}
	bundle, err := api.IngressCA(ctx)
	if err == nil {
		for _, path := range append(proxy.StateOf(w.State.UUID.String()).Kubeconfigs(), w.Files.Assets.KubeconfigPath()) {
			err = errors.Join(err, addAuthority(path, bundle))
		}
	}
	if err != nil && ctx.Err() == nil {
		w.events.Progressf(cluster.StepWarning, "kubeconfig", "", "it lacks the routers' CA, which `oc login` needs: %v", err)
	}
}

// addAuthority leaves a kubeconfig that has the certificates already as it is.
func addAuthority(path string, bundle []byte) error {
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return err
	}
	var ours []string
	for _, server := range kube.AdminOnly(config).Clusters {
		ours = append(ours, server.Server)
	}
	changed := false
	for _, server := range config.Clusters {
		if !slices.Contains(ours, server.Server) {
			continue // The user has logged in to another cluster too.
		}
		// With no CA of its own, a server is verified by the system's or by a file's.
		if trusted := server.CertificateAuthorityData; len(trusted) > 0 && !bytes.Contains(trusted, bundle) {
			server.CertificateAuthorityData, changed = slices.Concat(bundle, []byte("\n"), trusted), true
		}
	}
	if !changed {
		return nil
	}
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return userfile.Replace(path, text)
}
