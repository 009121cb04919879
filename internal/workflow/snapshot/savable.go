package snapshot

import (
	"context"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/health"
)

// CheckSavable wants the nodes all running or all off, since etcd members that are saved apart diverge.
func CheckSavable(ctx context.Context, c converge.Cluster, request Request) (running bool, err error) {
	state := c.Record.State()
	if _, err := Find(state, request.Name); err == nil && !request.Replace {
		return false, fault.Invalid("snapshot %s exists already", request.Name).Remedy("choose another name, or add --replace")
	}
	report, err := health.Inspect(ctx, c.Libvirt, c.Host, state.WithEveryNodeDue())
	if err != nil {
		return false, err
	}
	if report.Overall != health.Running && report.Overall != health.Stopped || len(report.Nodes) < len(state.Plan.Nodes) {
		return false, fault.Invalid("a snapshot needs every node of %s running, or every one stopped", state.Plan.Name).
			Remedy("see `virtshift status`, and run `virtshift start` or `virtshift stop`")
	}
	for _, node := range state.Plan.Nodes {
		if machine.ChainLength(state, node.Name) >= machine.MaxChain {
			return false, fault.Invalid("the disk of %s has %d layers, and libvirt starts no guest with more; each snapshot adds one", node.Name, machine.MaxChain).Remedy("delete some snapshots")
		}
	}
	refused := converge.ToFreeze
	if frozenDisk(state, request.Name) != "" {
		refused |= converge.ToMerge // The layers of the snapshot that is replaced are merged.
	}
	return report.Overall == health.Running, checkDisks(ctx, c, "a snapshot", request.Force, refused)
}

// CheckDisks makes sure that a copy of the nodes' own disks has all of their data. what names the copy in messages.
func CheckDisks(ctx context.Context, c converge.Cluster, what string, force bool) error {
	return checkDisks(ctx, c, what, force, converge.ToExport)
}

func checkDisks(ctx context.Context, c converge.Cluster, what string, force bool, refused machine.Changes) error {
	state := c.Record.State()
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
			return fault.Invalid("libvirt holds saved memory of %s, so its disk alone is not whole", n.Name).Remedy("run `virtshift start` first")
		}
		if state.Machines[n.Name].Refit {
			return fault.Invalid("%s is half resized", n.Name).Remedy("run `virtshift start` first")
		}
		_, attached, err := machine.DisksInUse(ctx, c.Libvirt, state, n.Node)
		if err != nil {
			return err
		}
		uncovered = append(uncovered, describeWritable(n.Name, attached)...)
	}
	if disks := strings.Join(uncovered, ", "); disks != "" && !force {
		return fault.Invalid("%s cannot cover %s: the saved system would come back to other data or none, which can corrupt it", what, disks).
			Remedy("detach that first, or go on without it by adding --force")
	} else if disks != "" {
		c.Events.Progressf(cluster.StepWarning, step, "", "%s leaves out %s", what, disks)
	}
	return nil
}

// checkSpace counts the memory that nodes have touched, since QEMU does not write the rest.
func checkSpace(ctx context.Context, c converge.Cluster) error {
	state := c.Record.State()
	const overlayMiB = 16 // For each disk, so that its node can write again once resumed.
	var needMiB, notResidentMiB int64
	for _, node := range state.Plan.Nodes {
		memory, err := c.Libvirt.DomainMemory(ctx, state.Domain(node.Name))
		if err != nil {
			return err
		}
		if memory.ResidentMiB == 0 {
			memory.ResidentMiB = memory.AssignedMiB
		}
		needMiB += min(memory.AssignedMiB, memory.ResidentMiB) + overlayMiB*int64(1+len(node.Disks.Items()))
		notResidentMiB += max(memory.AssignedMiB-memory.ResidentMiB, 0)
	}
	// Touched memory may be in swap. libvirt does not say whose pages are there, so all of them may be the nodes'.
	needMiB += min(notResidentMiB, usedSwapMiB(host.Text(ctx, c.Host, "/proc/meminfo")))
	pool, err := c.Libvirt.PoolXML(ctx, state.Pool())
	if err != nil {
		return err
	}
	if need := uint64(needMiB) << 20; pool.Available != nil && pool.Available.Value < need {
		return fault.New("the snapshot needs about %s of space and %s has %s", humanize.IBytes(need), state.PoolPath, humanize.IBytes(pool.Available.Value)).
			Remedy("free some, or run `virtshift stop` and save the disks alone")
	}
	return nil
}

func usedSwapMiB(meminfo string) int64 {
	fields := procFields(meminfo)
	kib := func(key string) int64 {
		value, _ := strconv.ParseInt(strings.TrimSuffix(fields[key], " kB"), 10, 64)
		return value
	}
	return max(kib("SwapTotal")-kib("SwapFree"), 0) >> 10
}
