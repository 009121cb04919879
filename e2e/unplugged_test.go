//go:build integration

package e2e

import (
	"testing"

	"github.com/virtshift/virtshift/fixtures/sandbox"
)

func testUnplugged(h *testHost) {
	dir := h.tinyDir("demo", 1, 1)
	h.must(upArgs(dir)...)
	processes := h.virsh("list")
	const tap = `$(virsh domiflist demo-worker-0 | awk '$2 == "network" {print $1}')`
	for _, c := range []struct {
		fault string
		mend  []string
	}{
		{"virsh net-destroy demo", upArgs(dir)},
		{"virsh 'net-destroy demo; net-start demo'", []string{"start", "demo"}},
		// The bridge has as many ports as there are nodes.
		{"ip link set " + tap + " nomaster; ip link add other master vs-demo type veth", upArgs(dir)},
		{"ip link delete other; virsh domif-setlink demo-worker-0 " + tap + " down", []string{"start", "demo"}},
	} {
		h.Sh(h.t, c.fault)
		h.must("status", "demo").expect(0, "degraded", "running (unplugged)")
		expectCause(h.t, h.diagnose(4, "--dir", dir), "node-unplugged", "worker-0")
		h.run("snapshot", "save", "demo", "unplugged").expect(2, "no link to", "worker-0")
		h.must(c.mend...).expect(0, "plugged ")
		h.Sh(h.t, "test -e /sys/class/net/vs-demo/brif/"+tap+"; virsh domif-getlink demo-worker-0 "+tap+" | grep up$")
		h.must("diagnose", "--dir", dir)
	}
	h.expectWhole(dir)
	h.expectEqual("domains", h.virsh("list"), processes)

	// Kill the command while the nodes are on the spare network, and then fix the cluster or take it down.
	for _, next := range [][]string{upArgs(dir), downArgs(dir)} {
		h.virsh("net-destroy demo")
		h.as("").killAt(nth(2, procUpdateDevice), upArgs(dir)...)
		h.must(next...)
		if next[0] == "up" {
			h.expectWhole(dir)
			h.expectEqual("running networks", h.virsh("net-list --name"), "demo")
		}
	}
	h.expectEqual("what is left",
		h.Sh(h.t, "virsh 'list --all --name; net-list --all --name' | grep -v default; ls /sys/class/net | xargs"), "eth0 lo")
}

func TestALiveChangeThatLibvirtRefusesRestartsTheNetwork(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("demo", 1, 0)
	h.must(upArgs(dir)...)
	// libvirt accepts a definition in which two hosts have the same address, and then cannot delete either host.
	h.Sh(t, `virsh net-dumpxml --inactive demo | sed "s,</dns>,<host ip='192.168.126.11'><hostname>old`+labDomain+
		`</hostname></host>&," >/run/network.xml
virsh 'net-define /run/network.xml; net-destroy demo; net-start demo'`)
	h.must(upArgs(dir)...)
	h.expectWhole(dir)
	h.expectEqual("the stale record", h.dig("old"+labDomain), "")
}
