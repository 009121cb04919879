package e2e

import (
	"path/filepath"
	"testing"

	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
)

func TestWildcardFollowsScaling(t *testing.T) {
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("demo", 3, 1)
	up := []string{"up", "--dir", dir, "--wait-for", "started"}
	h.must(up...)
	dnsmasq := h.Sh(t, "cat /run/libvirt/network/demo.pid")
	expectRouters := func(want string) {
		t.Helper()
		h.expectEqual("*.apps", h.dig("a.b.apps"+labDomain), want)
	}

	h.must("scale", "--workers", "2", "--dir", dir)
	expectRouters("192.168.126.51 192.168.126.52")
	h.must(up...)
	expectRouters("192.168.126.51 192.168.126.52")

	h.run("scale", "--workers", "0", "--dir", dir).expect(2, "routers", "--force")
	h.run("scale", "--workers", "201", "--dir", dir).expect(2, "200")
	h.must("scale", "--workers", "0", "--force", "--dir", dir)
	expectRouters("")
	h.expectEqual("workers' volumes and reservations", h.Sh(t, "(virsh vol-list demo; virsh net-dumpxml demo | grep '<host') | grep -c worker- || true"), "0")

	h.writeFile(filepath.Join(dir, "install-config.yaml"), lab.InstallConfig("demo", 3, 2))
	h.must(up...)
	expectRouters("192.168.126.51 192.168.126.52")
	h.expectEqual("dnsmasq's process", h.Sh(t, "cat /run/libvirt/network/demo.pid"), dnsmasq)
}
