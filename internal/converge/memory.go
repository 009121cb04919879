package converge

import (
	"context"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/guest/nodessh"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/network"
)

const (
	// dropCachesScript drops a node's page cache, and prints the node's free memory. It also compacts memory, so that the freed pages
	// form the large blocks that clearScript is given and that the node reports to the host.
	dropCachesScript = `sudo -n sh -c 'sync; echo 1 >/proc/sys/vm/drop_caches; ` +
		`echo 1 >/proc/sys/vm/compact_memory; grep MemFree /proc/meminfo'`
	// clearScript fills some MiB of memory with zeros, as dd's buffer. Linux hands out the most recently freed memory first. If memory runs
	// short meanwhile, the score makes the kernel kill dd and none of the cluster's processes.
	clearScript = `echo 1000 >/proc/self/oom_score_adj && exec dd if=/dev/zero of=/dev/null bs=%dM count=1 iflag=fullblock`
	// worthwhileMiB is the least memory that is worth clearing.
	worthwhileMiB = 64
)

// ClearCaches has the running nodes drop their page caches and fill the freed memory with zeros, which QEMU does not save. The nodes would
// also give that memory back to the host by themselves, but Linux takes half a minute to do so.
//
// ClearCaches returns the MiB that each node has cleared, by the node's name. It reports no error, because a failure only makes the
// snapshot larger.
func ClearCaches(ctx context.Context, c *handle.Locked) map[string]int64 {
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	nodes := c.State().Plan.Nodes
	sizes, _ := parallel.Map(nodes, func(node cluster.Node) (int64, error) {
		c.Events.Progressf(cluster.StepWorking, "memory", node.Name, "writing out and clearing its page cache")
		cleared, err := clearCache(ctx, c, node)
		if err != nil {
			c.Events.Progressf(cluster.StepDone, "memory", node.Name, "its page cache stays in the snapshot: %s", oneLine(err))
			return 0, nil
		}
		c.Events.Progressf(cluster.StepDone, "memory", node.Name, "dropped its page cache, and cleared %d MiB", cleared)
		return cleared, nil
	})
	clearedMiB := map[string]int64{}
	for i, node := range nodes {
		clearedMiB[node.Name] = sizes[i]
	}
	return clearedMiB
}

func clearCache(ctx context.Context, c *handle.Locked, node cluster.Node) (clearedMiB int64, err error) {
	login, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client, err := nodessh.Dial(login, network.NewDialer(c.Host, c.State().Plan), node, c.Files.SSHKey())
	if err != nil {
		return 0, err
	}
	defer func() { _ = client.Close() }()
	report, err := nodessh.Output(ctx, client, dropCachesScript)
	if err != nil {
		return 0, err
	}
	var freeKiB int64
	if _, err := fmt.Sscanf(string(report), "MemFree: %d kB", &freeKiB); err != nil {
		return 0, fmt.Errorf("reading the node's free memory: %w", err)
	}
	memory, err := c.Libvirt.DomainMemory(ctx, c.State().Domain(node.Name))
	if err != nil {
		return 0, err
	}
	size := clearableMiB(memory, freeKiB>>10)
	if size < worthwhileMiB {
		return 0, nil
	}
	if _, err := nodessh.Output(ctx, client, fmt.Sprintf(clearScript, size)); err != nil {
		return 0, err
	}
	return size, nil
}

// clearableMiB says how much of its free memory a node should clear. Only free memory that is still in the host's RAM can hold old data,
// and a tenth of the node's memory must stay free for the cluster's own processes.
func clearableMiB(memory hypervisor.Memory, freeMiB int64) int64 {
	usedMiB := memory.AssignedMiB - freeMiB
	return max(min(memory.ResidentMiB-usedMiB, freeMiB-memory.AssignedMiB/10), 0)
}
