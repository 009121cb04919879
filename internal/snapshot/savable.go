package snapshot

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/converge"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// CheckSavable verifies that a snapshot can be saved, and reports whether the nodes run. The nodes must be all running or all stopped,
// because etcd members that are saved at different times diverge.
func CheckSavable(ctx context.Context, c *handle.Locked, request Request) (running bool, err error) {
	state := c.State()
	if _, err := Find(state, request.Name); err == nil && !request.Replace {
		return false, fault.Invalid("snapshot %s exists already", request.Name).Remedy("choose another name, or add --replace")
	}
	report, err := converge.InspectHealth(ctx, c.Libvirt, c.Host, state.WithEveryNodeDue())
	if err != nil {
		return false, err
	}
	if len(report.Unplugged) > 0 {
		return false, fault.Invalid("a snapshot needs every node on the cluster's network, and bridge %s has no link to %s",
			state.Plan.Network.Bridge, record.NodeNames(report.Unplugged)).
			Remedy("run `virtshift start`, which restarts no node")
	}
	if report.Overall != converge.Running && report.Overall != converge.Stopped || len(report.Nodes) < len(state.Plan.Nodes) {
		return false, fault.Invalid("a snapshot needs every node of %s running, or every one stopped", state.Instance()).
			Remedy("see `virtshift status`, and run `virtshift start` or `virtshift stop`")
	}
	for _, node := range state.Plan.Nodes {
		if machine.ChainLength(state, state.Machines[node.Name].Disk) >= machine.MaxChain {
			return false, fault.Invalid("the disk of %s has %d layers, and libvirt starts no guest with more; each snapshot adds one",
				node.Name, machine.MaxChain).
				Remedy("delete some snapshots, or run `virtshift stop`, which merges the layers of deleted snapshots")
		}
	}
	refused := converge.ToFreeze
	if frozenDisk(state, request.Name) != "" {
		refused |= converge.ToMerge // Replacing a snapshot merges the old snapshot's layers.
	}
	return report.Overall == converge.Running, CheckDisks(ctx, c, "a snapshot", request.Force, refused)
}

// CheckDisks verifies that saving the disks that virtshift made would capture all of the nodes' data. what names the snapshot or
// export in messages, as in "an export". force allows other disks that somebody has attached, which are then left out. refused
// lists the kinds of manual change to a node that make the check fail.
func CheckDisks(ctx context.Context, c *handle.Locked, what string, force bool, refused machine.Changes) error {
	state := c.State()
	if err := converge.CheckNodes(ctx, c, state.Plan.Nodes, refused); err != nil {
		return err
	}
	statuses, err := machine.Statuses(ctx, c.Libvirt, state, state.Plan.Nodes)
	if err != nil {
		return err
	}
	var uncovered []string
	for _, n := range statuses {
		if n.Reason == hypervisor.ReasonSaved {
			return fault.Invalid("libvirt holds saved memory of %s, so its disk alone is not consistent", n.Name).
				Remedy("run `virtshift start` first")
		}
		if state.Machines[n.Name].NeedsRedefine {
			return fault.Invalid("%s is half resized: its domain and volumes may not have the new size yet", n.Name).
				Remedy("run `virtshift start` first")
		}
		_, attached, err := machine.DisksInUse(ctx, c.Libvirt, state, n.Node)
		if err != nil {
			return err
		}
		uncovered = append(uncovered, describeWritable(n.Name, attached)...)
	}
	if len(uncovered) == 0 {
		return nil
	}
	disks := strings.Join(uncovered, ", ")
	if !force {
		return fault.Invalid("%s cannot cover %s: the restored node would find other data there, or none, which can corrupt it",
			what, disks).
			Remedy("detach those disks first, or add --force to leave them out")
	}
	c.Events.Progressf(cluster.StepWarning, step, "", "%s leaves out %s", what, disks)
	return nil
}

// checkSpace verifies that the pool has room for a snapshot. QEMU writes neither the memory that a node has never touched, nor the
// memory that converge.ClearCaches has cleared.
func checkSpace(ctx context.Context, c *handle.Locked, clearedMiB map[string]int64) error {
	state := c.State()
	const overlayMiB = 16 // Room for each disk's new overlay, so that the node can write after it resumes.
	var needMiB, notResidentMiB int64
	for _, node := range state.Plan.Nodes {
		memory, err := c.Libvirt.DomainMemory(ctx, state.Domain(node.Name))
		if err != nil {
			return err
		}
		memory.ResidentMiB = cmp.Or(memory.ResidentMiB, memory.AssignedMiB)
		unclearedMiB := memory.AssignedMiB - clearedMiB[node.Name]
		needMiB += min(unclearedMiB, memory.ResidentMiB) + overlayMiB*int64(1+len(node.Disks))
		notResidentMiB += max(unclearedMiB-memory.ResidentMiB, 0)
	}
	// Touched memory may be in swap. libvirt does not say whose pages are in swap, so assume that all of them belong to the nodes.
	needMiB += min(notResidentMiB, usedSwapMiB(host.Text(ctx, c.Host, "/proc/meminfo")))
	pool, err := c.Libvirt.PoolXML(ctx, state.Pool())
	if err != nil {
		return err
	}
	if need := uint64(needMiB) << 20; pool.Available != nil && pool.Available.Value < need {
		return fault.New("the snapshot needs about %s of space and %s has %s", humanize.IBytes(need), state.PoolPath,
			humanize.IBytes(pool.Available.Value)).
			Remedy("free some space, or run `virtshift stop` and save the disks alone")
	}
	return nil
}

func usedSwapMiB(meminfo string) int64 {
	kib := func(key string) int64 {
		value, _ := strconv.ParseInt(strings.TrimSuffix(host.Field(meminfo, key, ":"), " kB"), 10, 64)
		return value
	}
	return max(kib("SwapTotal")-kib("SwapFree"), 0) >> 10
}
