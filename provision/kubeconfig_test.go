package provision

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/virtshift/virtshift/fixtures/pki"
	"github.com/virtshift/virtshift/internal/host"
)

func TestAddingAnAuthorityKeepsTheKubeconfigsOwnerAndCredentials(t *testing.T) {
	d := &testDir{T: t, path: t.TempDir()}
	api, ingress := pki.NewCA(pki.Subject{Name: "api"}), pki.NewCA(pki.Subject{Name: "ingress"})
	d.write("kubeconfig", string(pki.Kubeconfig("lab", "https://api.lab.example.test:6443", api.Cert, "admin", api)))
	path := filepath.Join(d.path, "kubeconfig")
	const user = 1234
	d.must(os.Chown(path, user, user))

	d.must(errors.Join(addAuthority(t.Context(), path, ingress.Cert), addAuthority(t.Context(), path, ingress.Cert)))

	config, err := clientcmd.BuildConfigFromFlags("", path)
	d.must(err)
	if bytes.Count(config.CAData, api.Cert) != 1 || bytes.Count(config.CAData, ingress.Cert) != 1 || !bytes.Equal(config.KeyData, api.Key) {
		t.Errorf("the kubeconfig trusts\n%s", config.CAData)
	}
	if info, err := (host.Local{}).Stat(t.Context(), path); err != nil || info.UID != user || info.Mode != 0o600 {
		t.Errorf("got %+v, %v", info, err)
	}
}
