package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/health"
)

// Restore discards a cluster's present state for a snapshot's, and leaves the
// nodes paused, or stopped if the snapshot has no memory. It stops no node
// until it has checked all that it can, and if it fails after that it goes back.
// With disksOnly it leaves the snapshot's memory out.
func Restore(ctx context.Context, c converge.Cluster, name string, disksOnly bool) error {
	snapshot, err := Find(c.Record.State(), name)
	if err != nil {
		return err
	}
	if disksOnly {
		snapshot = WithoutMemory(snapshot)
	}
	r := &restore{Cluster: c, snapshot: snapshot, disksOnly: disksOnly}
	err = converge.RetryOnReconnect(ctx, c, func() error {
		for _, step := range []func(context.Context) error{r.check, r.createOverlays, r.switchRecord, r.stopNodes, r.loadNodes} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case err == nil:
		if err := converge.RetryOnReconnect(ctx, c, func() error { return r.commit(ctx) }); err != nil {
			return err
		}
		return MergeLayers(ctx, c) // The state that was discarded may have been all that kept a deleted snapshot's layer.
	case !converge.CanUndo(ctx, err):
		return err
	case c.Record.State().Restoring == name:
		return r.offerDisks(rollBack(ctx, c, fmt.Errorf("restoring snapshot %s: %w", name, err)))
	}
	err = fmt.Errorf("snapshot %s cannot be restored: %w; the cluster is unchanged", name, err)
	return r.offerDisks(errors.Join(err, r.dropOverlays(ctx)))
}

// offerDisks adds the way out to an error that concerns only the snapshot's memory.
func (r *restore) offerDisks(err error) error {
	if !errors.Is(err, machine.ErrMemory) {
		return err
	}
	return fault.New("%w", err).Remedy("if its memory will not load, `%s` boots the nodes from the snapshot's disks",
		DisksOnlyCommand(r.Record.State(), r.snapshot.Name))
}

// DisksOnlyCommand is the command that restores a snapshot without its memory.
func DisksOnlyCommand(state *record.State, name string) string {
	return fmt.Sprintf("virtshift snapshot restore %s %s --disks-only", state.Plan.Name, name)
}

// restore writes only to new overlays, so it can be run again from its first step.
type restore struct {
	converge.Cluster
	snapshot  record.Snapshot
	disksOnly bool

	pool *machine.Pool
	// domains and layers are in the order of the snapshot's nodes.
	domains []*libvirtxml.Domain
	layers  []machine.Layer
}

func (r *restore) plan(state *record.State) cluster.Plan {
	return state.Plan.WithNodes(Nodes(r.snapshot))
}

func (r *restore) check(ctx context.Context) (err error) {
	state := r.Record.State()
	if err := converge.CheckNodes(ctx, r.Cluster, everyNode(state), converge.ToDiscard); err != nil {
		return err
	}
	if r.pool, err = machine.OpenPool(ctx, r.Libvirt, state); err != nil {
		return err
	}
	r.domains, err = parallel.Map(r.snapshot.Nodes, func(saved record.SnapshotNode) (*libvirtxml.Domain, error) {
		domain, err := r.pool.CheckSaved(ctx, state, saved)
		if err != nil {
			return nil, err
		}
		if err := r.pool.CheckRestorable(ctx, r.Host, state, saved.Node, domain); err != nil {
			return nil, err
		}
		return domain, r.checkAttached(ctx, saved, machine.AttachedDisks(domain))
	})
	if err != nil {
		return err
	}
	if state.Plan.LoadBalancer {
		if err := r.Service.Sync(ctx, state); err != nil {
			return err
		}
	}
	return converge.CheckNames(ctx, r.Libvirt, state, r.plan(state))
}

// checkAttached says what a restore does not do for the attached disks that a node will come back with.
// It also refuses a snapshot into whose layers the node has been made to write.
func (r *restore) checkAttached(ctx context.Context, saved record.SnapshotNode, then []libvirtxml.DomainDisk) error {
	if disks := describeWritable(saved.Name, then); disks != nil {
		r.Events.Progressf(cluster.StepWarning, step, saved.Name, "the snapshot does not cover %s, whose data stays as it is now", strings.Join(disks, ", "))
	}
	node, planned := r.Record.State().Plan.Node(saved.Name)
	if !planned {
		return nil
	}
	inUse, now, _ := machine.DisksInUse(ctx, r.Libvirt, r.Record.State(), node) // The restore replaces a disk of ours that is amiss.
	if layer := machine.SharedLayer(r.Record.State(), inUse, saved.Storage); layer != "" && r.Record.State().Machines[node.Name].Booted {
		return fmt.Errorf("somebody has moved %s onto %s, so that layer of the snapshot is no longer as it was saved", node.Name, layer)
	}
	now = slices.DeleteFunc(now, func(disk libvirtxml.DomainDisk) bool {
		return slices.ContainsFunc(then, func(old libvirtxml.DomainDisk) bool { return old.Target.Dev == disk.Target.Dev })
	})
	if disks := describeWritable(saved.Name, now); disks != nil {
		r.Events.Progressf(cluster.StepWarning, step, saved.Name, "%s came after the snapshot, so the node is without it until its next start", strings.Join(disks, ", "))
	}
	return nil
}

// createOverlays comes before any node stops, since it is what fails on a full disk.
func (r *restore) createOverlays(ctx context.Context) error {
	r.Events.Progressf(cluster.StepWorking, step, "", "restoring %s", r.snapshot.Name)
	err := r.Record.Update(ctx, func(state *record.State) error {
		r.layers = nil
		for _, saved := range r.snapshot.Nodes {
			r.layers = append(r.layers, r.pool.ReserveRestore(state, saved))
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = parallel.Each(r.layers, func(layer machine.Layer) error {
		if err := converge.RepairHeaders(ctx, r.Cluster, r.pool, layer.Name, layer.AllDisks()); err != nil {
			return err
		}
		return r.pool.CreateLayer(ctx, r.Record.State(), layer)
	})
	if err != nil {
		return err
	}
	return converge.FlushPool(ctx, r.Cluster)
}

func (r *restore) dropOverlays(ctx context.Context) error {
	if r.layers == nil {
		return nil
	}
	return machine.DeleteUnusedVolumes(ctx, r.Libvirt, r.Record)
}

// switchRecord keeps the way back. A restore that replaces an interrupted one keeps that one's.
func (r *restore) switchRecord(ctx context.Context) error {
	statuses, err := machine.Statuses(ctx, r.Libvirt, r.Record.State(), r.Record.State().Plan.Nodes)
	if err != nil {
		return err
	}
	return r.Record.Update(ctx, func(state *record.State) error {
		if state.Restoring == "" {
			state.BeforeRestore = &record.BeforeRestore{
				Nodes: state.Plan.Nodes, Machines: maps.Clone(state.Machines), Contents: state.CopyContents(),
				Running: slices.ContainsFunc(statuses, machine.Status.Active),
			}
		}
		// A node that the snapshot lacks keeps its sizes, should the restore go back.
		for _, node := range state.Plan.Nodes {
			if entry, made := state.Machines[node.Name]; made {
				entry.Kept = state.SizesKeptBy(node)
				state.Machines[node.Name] = entry
			}
		}
		for _, layer := range r.layers {
			state.Machines[layer.Name] = record.Machine{Storage: layer.Next, Booted: true, Kept: state.SizesKeptBy(layer.Node)}
		}
		state.SetPlan(r.plan(state).WithRoutersOn(nil)) // The snapshot may have its routers on other nodes.
		state.Resized = nil                             // The next up works them out again, from the hardware that the snapshot has.
		state.Restoring, state.DisksOnly = r.snapshot.Name, r.disksOnly
		state.Reached, state.PausedSince = r.snapshot.Reached, r.snapshot.Created
		state.SetContents(r.snapshot.Contents)
		// Nothing is known of the pods in the memory of a cluster that was not ready.
		state.Stale = state.Stale || r.snapshot.Reached != cluster.StageCluster && state.Stage == cluster.StageCluster
		state.CertificatesExpire = health.SnapshotExpiry(state, r.snapshot)
		return nil
	})
}

// stopNodes has every node off before any is loaded, since the host may not hold both.
func (r *restore) stopNodes(ctx context.Context) error { return forceOff(ctx, r.Cluster) }

func forceOff(ctx context.Context, c converge.Cluster) error {
	state := c.Record.State()
	return parallel.Each(state.MachineNames(), func(node string) error { return c.Libvirt.ForceOffDomain(ctx, state.Domain(node)) })
}

func (r *restore) loadNodes(ctx context.Context) error {
	if err := converge.EnsureNetwork(ctx, r.Cluster); err != nil {
		return err
	}
	if err := converge.EnsureFilter(ctx, r.Cluster); err != nil {
		return err
	}
	return parallel.Each(r.layers, func(layer machine.Layer) error {
		return r.pool.Restore(ctx, r.Record.State(), layer, r.domains[slices.IndexFunc(r.layers, func(l machine.Layer) bool { return l.Name == layer.Name })])
	})
}

// commit destroys what a rollback would have needed.
func (r *restore) commit(ctx context.Context) error {
	state := r.Record.State()
	err := parallel.Each(r.layers, func(layer machine.Layer) error { return r.Libvirt.DiscardManagedSave(ctx, state.Domain(layer.Name)) })
	if err == nil {
		err = endRestore(ctx, r.Cluster)
	}
	if err == nil {
		r.Events.Progressf(cluster.StepDone, step, "", "restored %s", r.snapshot.Name)
		noteExpiry(r.Cluster, r.snapshot)
	}
	return err
}

// endRestore leaves the cluster with the nodes and disks that its record has now.
func endRestore(ctx context.Context, c converge.Cluster) error {
	if err := converge.DropRemovedNodes(ctx, c); err != nil {
		return err
	}
	err := c.Record.Update(ctx, func(state *record.State) error {
		state.Restoring, state.DisksOnly, state.BeforeRestore = "", false, nil
		return nil
	})
	if err != nil {
		return err
	}
	return machine.DeleteUnusedVolumes(ctx, c.Libvirt, c.Record)
}
