//go:build integration

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/fixtures/tiny"
)

func TestARelativeImageMovesWithItsDirectory(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	image, _, err := tiny.Image()
	h.check(err)
	dir, parent := h.tinyDir("demo", 1, 0), sandbox.TempDir(t)
	h.writeFile(dir+"/tiny.qcow2", h.readFile(image))
	h.writeFile(dir+"/virtshift.yaml", lab.Settings("64MiB", "64MiB")+"image: {source: tiny.qcow2}\n")
	h.must(upArgs(dir)...)

	h.check(os.Rename(dir, parent+"/second"))
	h.must(upArgs(parent+"/second")...).expect(0, "has moved")
	h.check(os.Rename(parent+"/second", parent+"/third"))
	h.must("start", "--dir", parent+"/third").expect(0, "has moved")
	h.must(upArgs(parent + "/third")...)

	h.replaceIn(parent+"/third/virtshift.yaml", "tiny.qcow2", "other.qcow2")
	h.run(upArgs(parent+"/third")...).expect(2, "image.source")
}

func TestAnotherUserCanRemoveANamedCluster(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	h.AddUser(t, "ann", "libvirt")
	h.AddUser(t, "bob", "libvirt")
	dir := h.as("ann").tinyDir("demo", 1, 0)
	h.as("ann").must(append(upArgs(dir), "--name", "job")...)
	h.as("bob").must("down", "job", "--yes").expect(0, ".virtshift-name", "left for their owner")
	h.expectEqual("networks", h.virsh("net-list", "--all", "--name"), "")
}

func TestAFirstUpDoesNotWaitForItself(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.releaseDir("demo", lab.Settings("64MiB", "64MiB")+"release: 4.18.0\n")
	// The boot image is named by the installer, so both the image and the assets need the release. The lab's image is not waited for.
	up := h.start(append(upArgs(dir), "-o", "json")...)
	up.awaitStep("ignition", "working")
	h.check(up.Kill())
	if output := up.wait().String(); strings.Contains(output, "waiting for another") {
		t.Fatal(output)
	}
}

func TestDownGivesUpOnLogsWhoseLockAStrangerHolds(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("demo", 1, 0)
	h.must(upArgs(dir)...)
	const lock = "/dev/shm/virtshift-_qemu-logs.lock"
	defer h.holdLock("_qemu-logs")()
	h.Must(t, "chown", "nobody", lock)
	h.must(downArgs(dir)...).expect(0, "logs of the removed nodes are left", lock+", which belongs to nobody")
	h.expectEqual("networks", h.virsh("net-list", "--all", "--name"), "")
}

func TestDownNamesTheNodesOfAnUndefinedNetwork(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	h.must(upArgs(h.tinyDir("demo", 1, 0))...)
	h.virsh("net-destroy demo; net-undefine demo")
	h.run("down", "demo", "--yes").expect(1, "has been undefined", "demo-bootstrap, demo-master-0")
	h.expectRunning("demo-bootstrap demo-master-0")
}
