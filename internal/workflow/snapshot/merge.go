package snapshot

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
)

// MergeLayers merges the layers that no snapshot needs any more, after any merge that was
// interrupted. The disks are right without it, so what libvirt refuses is only a warning.
func MergeLayers(ctx context.Context, c converge.Cluster) error {
	err := converge.RetryOnReconnect(ctx, c, func() error {
		if err := endMerge(ctx, c); err != nil {
			return err
		}
		return mergeAll(ctx, c)
	})
	if converge.CanUndo(ctx, err) && !errors.Is(err, machine.ErrStrayProcess) {
		c.Events.Progressf(cluster.StepWarning, step, "", "the layers of deleted snapshots keep their space until the next delete or stop, since they could not be merged: %v", err)
	} else if err != nil {
		return err
	}
	return converge.RetryOnReconnect(ctx, c, func() error { return endMerge(ctx, c) })
}

func mergeAll(ctx context.Context, c converge.Cluster) error {
	if c.Record.State().Restoring != "" {
		return nil // The record and the domains disagree until that is finished, and it merges then.
	}
	if len(machine.NextMerges(c.Record.State())) == 0 {
		return nil
	}
	if err := converge.CheckNodes(ctx, c, everyNode(c.Record.State()), converge.ToMerge); err != nil {
		return err
	}
	for {
		merges := machine.NextMerges(c.Record.State())
		if len(merges) == 0 {
			return nil
		}
		if err := prepareMerges(ctx, c, merges); err != nil {
			return err
		}
		if err := setMerging(ctx, c, true); err != nil {
			return err
		}
		c.Events.Progressf(cluster.StepWorking, step, "", "merging the layers of deleted snapshots")
		state := c.Record.State()
		err := parallel.Each(merges, func(merge machine.Merge) error {
			if err := merge.Apply(ctx, c.Libvirt, state); err != nil {
				return err
			}
			if err := converge.FlushPool(ctx, c); err != nil {
				return err
			}
			return c.Record.Update(ctx, func(state *record.State) error {
				merge.Record(state)
				return nil
			})
		})
		if err == nil {
			err = machine.DeleteUnusedVolumes(ctx, c.Libvirt, c.Record)
		}
		if err != nil {
			return err
		}
		c.Events.Progressf(cluster.StepDone, step, "", "merged the layers of deleted snapshots")
	}
}

// prepareMerges wants room for the worst case, since a full disk would pause every guest on it.
// It also repairs the headers of stopped nodes, by which QEMU finds the layers to merge.
func prepareMerges(ctx context.Context, c converge.Cluster, merges []machine.Merge) error {
	state := c.Record.State()
	volumes, err := machine.OpenPool(ctx, c.Libvirt, state)
	if err != nil {
		return err
	}
	var copied []string
	for _, merge := range merges {
		status, err := c.Libvirt.DomainStatus(ctx, state.Domain(merge.Node))
		if err != nil {
			return err
		}
		if status.Reason == hypervisor.ReasonSaved {
			return fmt.Errorf("libvirt holds saved memory of %s, which names them", merge.Node)
		}
		if !status.Active() {
			if err := converge.RepairHeaders(ctx, c, volumes, merge.Node, []string{merge.Top}); err != nil {
				return err
			}
		}
		copied = append(copied, merge.Copied(state)...)
	}
	need, err := totalLength(ctx, c.Libvirt, state, copied)
	if err != nil {
		return err
	}
	pool, err := c.Libvirt.PoolXML(ctx, state.Pool())
	if err == nil && pool.Available != nil && pool.Available.Value < uint64(need) {
		return fmt.Errorf("that may need %s for a moment, and %s has %s", humanize.IBytes(uint64(need)), state.PoolPath, humanize.IBytes(pool.Available.Value))
	}
	return err
}

// totalLength leaves out the holes that a discard makes, and counts a volume that is gone as empty.
func totalLength(ctx context.Context, libvirt machine.Storage, state *record.State, volumes []string) (total int64, err error) {
	for _, volume := range volumes {
		length, err := libvirt.VolumeAllocation(ctx, state.Volume(volume))
		if err != nil && !errors.Is(err, hypervisor.ErrNotFound) {
			return 0, err
		}
		total += length
	}
	return total, nil
}

// endMerge stops what is left of a merge, and keeps each node on whichever disks libvirt has it on.
func endMerge(ctx context.Context, c converge.Cluster) error {
	state := c.Record.State()
	if !state.Merging {
		return nil
	}
	if err := converge.RemoveMergeHelpers(ctx, c); err != nil {
		return err
	}
	// Nothing is known of the layers that a QEMU has open if libvirt has lost track of it.
	if err := converge.CheckProcesses(ctx, c); err != nil {
		return err
	}
	nodes := state.MachineNames()
	inUse, err := parallel.Map(nodes, func(node string) (record.Storage, error) { return machine.EndCommits(ctx, c.Libvirt, state, node) })
	if err != nil {
		return err
	}
	err = c.Record.Update(ctx, func(state *record.State) error {
		for i, node := range nodes {
			state.SetStorage(node, inUse[i])
		}
		return nil
	})
	if err == nil {
		err = machine.DeleteUnusedVolumes(ctx, c.Libvirt, c.Record)
	}
	if err != nil {
		return err
	}
	return setMerging(ctx, c, false)
}

func setMerging(ctx context.Context, c converge.Cluster, merging bool) error {
	return c.Record.Update(ctx, func(state *record.State) error {
		state.Merging = merging
		return nil
	})
}
