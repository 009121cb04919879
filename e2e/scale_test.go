//go:build integration

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/virtshift/virtshift/fixtures/installer"
	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/fixtures/tiny"
)

func TestWildcardFollowsScaling(t *testing.T) {
	t.Parallel()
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
	h.expectEqual("workers' volumes, names and stored reservations", h.Sh(t, "(virsh vol-list demo; virsh net-dumpxml demo | "+
		"grep '<hostname'; virsh net-dumpxml --inactive demo | grep '<host') | grep -c worker- || true"), "0")

	h.writeFile(filepath.Join(dir, "install-config.yaml"), lab.InstallConfig("demo", 3, 2))
	h.must(up...)
	expectRouters("192.168.126.51 192.168.126.52")
	h.expectEqual("dnsmasq's process", h.Sh(t, "cat /run/libvirt/network/demo.pid"), dnsmasq)
}

func TestWildcardFollowsTheInstallersManifests(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	image, digest, err := tiny.Image()
	h.check(err)
	upWith := func(release string, masters int, manifest string) (dir string) {
		standIn, err := installer.Named(release).Install(sandbox.TempDir(t))
		h.check(err)
		dir = h.writeDir(map[string]string{
			"install-config.yaml": lab.InstallConfig("demo", masters, 1),
			"virtshift.yaml": lab.Settings("64MiB", "64MiB") + imageSetting(image, digest) + "installer: " +
				standIn + "\nskipChecks: [release-image]\n",
		})
		if manifest != "" {
			h.writeFile(filepath.Join(dir, "manifests", "cluster-scheduler-02-config.yml"), manifest)
		}
		h.must(upArgs(dir)...)
		return dir
	}

	dir := upWith("4.10.3", 1, "")
	h.expectEqual("*.apps with one master before 4.11", h.dig("any.apps"+labDomain), "192.168.126.51")
	h.run("scale", "--workers", "0", "--dir", dir).expect(2, "routers", "--force")
	h.must("scale", "--workers", "2", "--dir", dir)
	h.expectEqual("*.apps after a scale", h.dig("any.apps"+labDomain), "192.168.126.51 192.168.126.52")
	h.must(downArgs(dir)...)

	upWith("4.18.0", 3,
		"apiVersion: config.openshift.io/v1\nkind: Scheduler\nmetadata: {name: cluster}\nspec: {mastersSchedulable: true}\n")
	h.expectEqual("*.apps with schedulable masters", h.dig("any.apps"+labDomain),
		"192.168.126.11 192.168.126.12 192.168.126.13 192.168.126.51")
}
