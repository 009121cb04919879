//go:build integration && long

package e2e

import (
	"testing"

	"github.com/virtshift/virtshift/fixtures/sandbox"
)

func TestASaveLeavesOutThePageCache(t *testing.T) {
	t.Parallel()
	const nodeMiB = 768
	c := upWithFullPageCaches(newHost(t, sandbox.Options{}), nodeMiB)
	c.on(masterIP, "echo 1 >/proc/sys/vm/drop_caches") // A save that was killed may have come this far.
	c.must("snapshot", "save", "demo", "full")
	if savedMiB := c.savedMemoryBytes() / (1 << 20); savedMiB > nodeMiB {
		t.Errorf("the snapshot holds %.0f MiB of the two nodes' %d MiB", savedMiB, 2*nodeMiB)
	}
	c.must("snapshot", "restore", "demo", "full", "--yes")
	c.expectEqual("the data that was in the page cache, and the killed processes", c.on(masterIP,
		"dd if=/dev/vda bs=1M skip=2048 count=64 2>/dev/null | tr -d \"\\007\" | wc -c; dmesg | grep -c oom-kill || true"), "0\n0")
}
