package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
)

// rollBack puts the nodes back on the disks that they had before a restore,
// and returns the restore's error with where that leaves the cluster. Their
// memory went when they were forced off, so those that ran boot again.
func rollBack(ctx context.Context, c converge.Cluster, cause error) error {
	c.Events.Progressf(cluster.StepWarning, step, "", "going back to the cluster as it was: %v", cause)
	before := c.Record.State().BeforeRestore
	err := converge.RetryOnReconnect(ctx, c, func() error { return returnTo(ctx, c, before) })
	switch {
	case err != nil:
		return fault.New("%w\ngoing back failed too: %w", cause, err).Remedy("mend that, and run `virtshift start`")
	case before == nil:
		return fault.New("%w\nthe nodes have the snapshot's disks, without its memory", cause).Remedy("`virtshift start` boots them")
	case !before.Running:
		return fmt.Errorf("%w\nthe cluster is back on the disks that it had, and stopped as it was", cause)
	}
	return errors.Join(fmt.Errorf("%w\nthe cluster is back on the disks that it had, and its nodes have been booted again", cause), converge.Apply(ctx, c))
}

// returnTo has no state to go back to after a restore that the first release began, and settles for the snapshot's disks.
func returnTo(ctx context.Context, c converge.Cluster, before *record.BeforeRestore) error {
	if err := forceOff(ctx, c); err != nil {
		return err
	}
	err := c.Record.Update(ctx, func(state *record.State) error {
		if before != nil {
			state.SetPlan(state.Plan.WithNodes(before.Nodes))
			for name, earlier := range before.Machines {
				earlier.Kept = state.Machines[name].Kept // The restore may have set the other sizes, so those are set back.
				state.Machines[name] = earlier
			}
			state.SetContents(before.Contents)
		}
		state.Reached, state.CertificatesExpire, state.PausedSince = "", time.Time{}, time.Time{}
		return nil
	})
	if err != nil {
		return err
	}
	state := c.Record.State()
	pool, err := machine.OpenPool(ctx, c.Libvirt, state)
	if err != nil {
		return err
	}
	err = parallel.Each(state.Plan.Nodes, func(node cluster.Node) error {
		storage := state.Machines[node.Name].Storage
		if frozen := (record.Storage{Disk: state.Layers[storage.Disk]}); before == nil && !pool.Has(storage.Disk) {
			if err := pool.CreateLayer(ctx, state, machine.Layer{SnapshotNode: record.SnapshotNode{Node: node, Storage: frozen}, Next: storage}); err != nil {
				return err
			}
		}
		if storage.Disk == "" {
			return nil // A worker that had yet to be made.
		}
		return machine.Redefine(ctx, c.Libvirt, state, node, storage, nil)
	})
	if err != nil {
		return err
	}
	return endRestore(ctx, c)
}
