//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/provision"
)

func (h *testHost) environment(dir string, flags ...string) (env provision.Environment) {
	h.t.Helper()
	h.must(append([]string{"env", "--dir", dir, "-o", "json"}, flags...)...).decode(&env)
	return env
}

func TestEnvHandsOutACopyThatKeepsTheUsersContexts(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.haltingLabDir(0)
	h.must("up", "--dir", dir, "--wait-for", "started")
	h.Sh(t, "echo 192.168.126.11 api"+labDomain+" >>/etc/hosts")
	original := h.readFile(dir + "/assets/auth/kubeconfig")
	h.Sh(t, fmt.Sprintf(`export KUBECONFIG=%s
		oc config set-credentials me --token my-token && oc config set-context mine --cluster demo --user me && oc config use-context mine`,
		h.environment(dir).Variables["KUBECONFIG"]))

	for _, flags := range [][]string{nil, {"--proxy"}, {"--proxy"}} {
		kubeconfig := h.environment(dir, flags...).Variables["KUBECONFIG"]
		h.expectEqual("the current context", h.Must(t, "oc", "--kubeconfig", kubeconfig, "config", "current-context"), "mine")
		if proxied := strings.Contains(h.Must(t, "cat", kubeconfig), "proxy-url"); proxied != (flags != nil) {
			t.Errorf("with the flags %v, the copy names a proxy: %t", flags, proxied)
		}
	}
	h.expectEqual("the cluster's own kubeconfig", h.readFile(dir+"/assets/auth/kubeconfig"), original)
	h.run("login", "nobody", "--dir", dir).expect(2, `no user "nobody", only kubeadmin`, "addons.users")
	h.must("down", "--dir", dir, "--yes")
	h.expectNothingLeft()
}
