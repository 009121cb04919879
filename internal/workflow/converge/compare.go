package converge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Each of these is what somebody else must not have changed in a node, for a command to do that to the node's disks.
// This is the one place that decides it. A command keeps every change that it does not refuse.
const (
	// ToBoot writes only where the domain already points, or to the recorded layers if the node has no domain.
	ToBoot = machine.LostLayer | machine.OrphanedOverlay
	// ToCopy reads the layers that the record names, so those must hold all of the node's data.
	ToCopy = ToBoot | machine.ForeignDisk | machine.RelocatedDisk | machine.MovedDisk
	// ToExport copies layers whose headers an import writes afresh.
	ToExport = ToCopy | machine.RebasedLayer | machine.RebasedBottom
	// ToFreeze puts the layers under a snapshot, after which nothing may write to them.
	ToFreeze = ToCopy | machine.LibvirtSnapshot
	// ToDiscard deletes layers. It is how a lost or moved disk is replaced.
	ToDiscard = machine.ForeignDisk | machine.RelocatedDisk | machine.LibvirtSnapshot | machine.DependentFile
	// ToMerge writes to some layers, and deletes others.
	ToMerge = ToDiscard | ToCopy | machine.RebasedLayer
)

// CheckNodes compares some nodes with the record before a command acts on their disks.
// It changes nothing, and its error names the first of the refused changes in each node.
func CheckNodes(ctx context.Context, c Cluster, nodes []cluster.Node, refused machine.Changes) error {
	if err := CheckProcesses(ctx, c); err != nil {
		return err
	}
	pool, err := machine.OpenPool(ctx, c.Libvirt, c.Record.State())
	if err != nil {
		return err
	}
	differences, err := pool.Compare(ctx, c.Host, c.Record.State(), nodes, refused)
	if err != nil {
		return err
	}
	return firstOfEachNode(differences)
}

func firstOfEachNode(differences []machine.Difference) error {
	var refusals []error
	for i, difference := range differences {
		if i == 0 || differences[i-1].Node != difference.Node {
			refusals = append(refusals, difference.Err)
		}
	}
	return errors.Join(refusals...)
}

// CheckProcesses is machine.CheckProcesses, with time for a process that libvirt is just starting or ending.
func CheckProcesses(ctx context.Context, c Cluster) error {
	giveUp := time.Now().Add(2 * time.Second)
	return poll.Until(ctx, 200*time.Millisecond, func() (bool, error) {
		err := machine.CheckProcesses(ctx, c.Libvirt, c.Host, c.Record.State())
		if errors.Is(err, machine.ErrStrayProcess) && time.Now().Before(giveUp) {
			return false, nil
		}
		return true, err
	})
}

// RepairHeaders is machine.Pool.RepairHeaders, with a note for each layer.
func RepairHeaders(ctx context.Context, c Cluster, pool *machine.Pool, node string, disks []string) error {
	repaired, err := pool.RepairHeaders(ctx, c.Record.State(), disks)
	for _, layer := range repaired {
		c.Events.Progressf(cluster.StepNote, "domain", node, "repaired the header of %s, which named the wrong layer beneath it", layer)
	}
	return err
}

// bootCheck is what a comparison with the record has found in the nodes that are about to boot.
type bootCheck struct {
	// refused are the changes that keep some nodes from booting. The other nodes boot all the same.
	refused []machine.Difference
	// resizeWaits names the nodes whose disks cannot be resized yet.
	resizeWaits []string
	// relocated names the nodes that boot from a disk that has been moved out of the pool.
	relocated []string
}

func (b bootCheck) refuses(n machine.Status) bool {
	return slices.ContainsFunc(b.refused, func(difference machine.Difference) bool { return difference.Node == n.Name })
}

// checkBeforeBoot compares the stopped nodes among the given ones with the record, and repairs their headers.
func checkBeforeBoot(ctx context.Context, c Cluster, statuses []machine.Status) (check bootCheck, err error) {
	state := c.Record.State()
	nodes := machine.Where(statuses, func(n machine.Status) bool { return !n.Active() && state.Machines[n.Name].Booted })
	if len(nodes) == 0 {
		return check, nil
	}
	if err := CheckProcesses(ctx, c); err != nil {
		return check, err
	}
	pool, err := machine.OpenPool(ctx, c.Libvirt, state)
	if err != nil {
		return check, err
	}
	differences, err := pool.Compare(ctx, c.Host, state, nodes, ToCopy)
	if err != nil {
		return check, err
	}
	for _, difference := range differences {
		if difference.Change == machine.RelocatedDisk {
			check.relocated = append(check.relocated, difference.Node)
		}
	}
	for _, difference := range differences {
		refused, relocated := ToBoot, slices.Contains(check.relocated, difference.Node)
		if !pool.Has(state.Machines[difference.Node].Disk) && !relocated {
			refused = machine.ForeignDisk | machine.OrphanedOverlay // ReserveNode refuses such a node, or has its domain defined afresh.
		}
		switch {
		case difference.Change&refused != 0:
			check.refused = append(check.refused, difference)
		case difference.Change == machine.LostLayer || slices.Contains(check.resizeWaits, difference.Node):
		case resizesDisks(state, difference.Node) || relocated && resizes(state, difference.Node):
			check.resizeWaits = append(check.resizeWaits, difference.Node)
			c.Events.Progressf(cluster.StepWarning, "domain", difference.Node, "its resize waits for a later start: %v", difference.Err)
		}
	}
	for _, node := range nodes {
		if err := RepairHeaders(ctx, c, pool, node.Name, state.Machines[node.Name].AllDisks()); err != nil {
			return check, err
		}
	}
	return check, nil
}

// resizes reports whether a node's next boot is to change any of its hardware.
func resizes(state *record.State, name string) bool {
	now, _ := state.Plan.Node(name)
	return state.AtNextBoot(now)[0] != now
}

// resizesDisks reports whether a node's next boot is to grow or add a disk.
func resizesDisks(state *record.State, name string) bool {
	now, _ := state.Plan.Node(name)
	next := state.AtNextBoot(now)[0]
	return next.DiskGiB != now.DiskGiB || next.Disks != now.Disks
}
