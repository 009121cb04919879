//go:build integration

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/fixtures/sandbox"
)

func TestUpMendsDrift(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("drift", 1, 1)
	h.must(upArgs(dir)...)
	master := h.virsh("domid", "drift-master-0")
	for _, drift := range []struct{ name, virsh string }{
		{"a stopped network", "net-destroy drift"},
		{"a deleted record", `net-update drift delete dns-host "<host ip='192.168.126.51'/>" --live --config`},
		{"a stopped pool", "pool-destroy drift"},
		{"a paused worker", "suspend drift-worker-0"},
		{"a stopped worker", "destroy drift-worker-0"},
		{"an undefined worker", "destroy drift-worker-0; undefine drift-worker-0"},
		{"a worker with no disk", "destroy drift-worker-0; undefine drift-worker-0 --remove-all-storage"},
	} {
		t.Run(drift.name, func(t *testing.T) {
			h := h.in(t)
			h.virsh(drift.virsh)
			h.must(upArgs(dir)...)
			h.expectWhole(dir)
		})
	}
	t.Log("a dnsmasq that has died")
	h.Sh(t, "pid=$(cat /run/libvirt/network/drift.pid); kill $pid; tail --pid $pid -f -s 0.1 /dev/null")
	h.run("diagnose", "--dir", dir).expect(4, "guest-dns", "virtshift start")
	h.must("status", "drift").expect(0, "degraded", "dnsmasq has died")
	h.must("list").expect(0, "degraded")
	h.must("start", "drift").expect(0, "dnsmasq had died")
	h.expectWhole(dir)
	if now := h.virsh("domid", "drift-master-0"); now != master {
		t.Errorf("the master was restarted: its id went from %s to %s", master, now)
	}

	h.virsh("destroy drift-master-0; undefine drift-master-0 --remove-all-storage")
	before := h.inventory()
	h.run(upArgs(dir)...).expect(1, "never rebuilds a master", "virtshift down")
	h.expectInventory(before)
}

func TestUpRefusesAChangeThatItCannotApply(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("live", 1, 0)
	h.must(upArgs(dir)...)
	describe := func() string { return h.virsh("list --all; net-dumpxml --inactive live; dumpxml live-master-0") }
	before := describe()
	for _, change := range []struct{ file, from, to, difference string }{
		{"virtshift.yaml", "accelerator:", "firmware: uefi\naccelerator:", "firmware: was bios, now uefi"},
		{"install-config.yaml", "platform:", "networking: {machineNetwork: [{cidr: 'fd00::/64'}]}\nplatform:", "was IPv4, now IPv6"},
		{"install-config.yaml", "replicas: 1", "replicas: 3", "was 1, now 3"},
		{"install-config.yaml", "example.test", "other.test", "baseDomain: was example.test, now other.test"},
		{"install-config.yaml", "platform:", "networking: {machineNetwork: [{cidr: 192.168.9.0/24}]}\nplatform:", "now 192.168.9.0/24"},
		{"master.ign", "3.2.0", "3.1.0", "Ignition files"},
	} {
		path := filepath.Join(dir, change.file)
		text := h.readFile(path)
		h.writeFile(path, strings.Replace(text, change.from, change.to, 1))
		h.run(upArgs(dir)...).expect(2, change.difference)
		h.writeFile(path, text)
	}
	if now := describe(); now != before {
		t.Errorf("the cluster was\n%s\nand is now\n%s", before, now)
	}
}

func TestARecordFromANewerReleaseIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("newer", 1, 0)
	h.must(upArgs(dir)...)
	h.Sh(t, `virsh net-dumpxml --inactive newer | sed 's/ version="3"/ version="999"/' | virsh net-define /dev/stdin`)
	before := h.inventory()

	for _, args := range [][]string{upArgs(dir), downArgs(dir), {"status", "newer"}, {"stop", "newer"}} {
		h.run(args...).expect(1, "format version 999", "upgrade")
	}
	h.must("list").expect(0, "format version 999")
	h.expectInventory(before)
}
