package snapshot

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/converge"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/inject"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Request says which snapshot to save.
type Request struct {
	Name string
	// Replace lets the new snapshot take the place of an existing snapshot of that name.
	Replace bool
	// Force saves although a node has a disk that a snapshot cannot cover.
	Force bool
	// FilesDigest is the current digest of the configuration files in the cluster's directory. The snapshot stores this digest only if
	// the cluster's record has no digest of the files that `virtshift up` last applied.
	FilesDigest string
}

// Save takes a snapshot of every node at the same moment, and reports whether the nodes run. For a running cluster it pauses the nodes
// and saves their memory and disks. For a stopped cluster it saves the disks.
// If the new snapshot replaces an old snapshot, the old snapshot stays usable until one write of the record swaps the two.
func Save(ctx context.Context, c *handle.Locked, request Request) (running bool, err error) {
	release, err := inject.Exclude(ctx, c, "a snapshot")
	if err != nil {
		return false, err
	}
	defer release()
	running, err = CheckSavable(ctx, c, request)
	if err != nil {
		return false, err
	}
	if err := converge.RecordCertificates(ctx, c); err != nil {
		return false, err
	}
	var clearedMiB map[string]int64
	if running {
		clearedMiB = converge.ClearCaches(ctx, c)
	}
	replaced := frozenDisk(c.State(), request.Name)
	err = converge.RetryOnReconnect(ctx, c, func() error {
		if err := AbandonSave(ctx, c); err != nil {
			return err
		}
		if frozenDisk(c.State(), request.Name) != replaced {
			return nil // The previous attempt committed the snapshot, but the connection dropped before libvirt's reply.
		}
		return saveNodes(ctx, c, request, running, clearedMiB)
	})
	if converge.CanUndo(ctx, err) {
		err = errors.Join(err, AbandonSave(ctx, c))
	}
	if err == nil && running {
		err = converge.Apply(ctx, c)
	}
	if err != nil && running && !hypervisor.Unreachable(err) {
		err = errors.Join(err, resumeAfterFailure(ctx, c))
	}
	if err != nil || replaced == "" {
		return running, err
	}
	return running, giveSpaceBack(ctx, c)
}

// frozenDisk returns the name of the top disk layer of a snapshot's first node, or "" if there is no such snapshot. Callers use the
// layer's name to tell a snapshot from a later snapshot of the same name.
func frozenDisk(state *record.State, name string) string {
	snapshot, err := Find(state, name)
	if err != nil {
		return ""
	}
	return snapshot.Nodes[0].Disk
}

// saveNodes saves every node, and as its last step adds the snapshot to the cluster's record. It leaves running nodes paused.
func saveNodes(ctx context.Context, c *handle.Locked, request Request, running bool, clearedMiB map[string]int64) error {
	name := request.Name
	pool, err := machine.OpenPool(ctx, c.Libvirt, c.State())
	if err != nil {
		return err
	}
	if err := checkSpace(ctx, c, clearedMiB); err != nil {
		return err
	}
	var savedOn record.Host
	if running {
		if savedOn, err = describeHost(ctx, c); err != nil {
			return err
		}
	}
	c.Events.Progressf(cluster.StepWorking, step, "", "saving %s", name)
	var layers []machine.Layer
	err = c.UpdateRecord(ctx, func(state *record.State) {
		for _, node := range state.Plan.Nodes {
			layers = append(layers, pool.ReserveSave(state, node, running))
		}
		state.Operation = record.Operation{Kind: record.Save, Snapshot: name}
	})
	if err != nil {
		return err
	}
	state := c.State()
	err = parallel.Each(layers, func(l machine.Layer) error {
		if !running {
			if err := converge.RepairHeaders(ctx, c, pool, l.Name, l.AllDisks()); err != nil {
				return err
			}
		}
		return pool.CreateLayer(ctx, state, l)
	})
	if err != nil {
		return err
	}
	paused := time.Now().UTC().Truncate(time.Second)
	if running {
		if err := parallel.Each(layers, func(l machine.Layer) error {
			return c.Libvirt.PauseDomain(ctx, state.Domain(l.Name))
		}); err != nil {
			return err
		}
	}
	saved, err := parallel.Map(layers, func(l machine.Layer) (record.SnapshotNode, error) { return pool.Save(ctx, state, l) })
	if err != nil {
		return err
	}
	if err := converge.FlushPool(ctx, c); err != nil {
		return err
	}
	snapshot := record.Snapshot{Name: name, Created: paused, Reached: state.Reached, Nodes: saved, GuestState: state.GuestState,
		Host: savedOn}
	snapshot.ConfigDigest = cmp.Or(state.ConfigDigest, request.FilesDigest)
	err = c.UpdateRecord(ctx, func(state *record.State) {
		for _, layer := range layers {
			state.SetStorage(layer.Name, layer.Next)
		}
		if frozenDisk(state, name) != "" {
			forget(state, name)
		}
		state.Snapshots = append(state.Snapshots, snapshot)
		state.Operation = record.Operation{}
	})
	if err != nil {
		return err
	}
	c.Events.Progressf(cluster.StepDone, step, "", "saved %s", name)
	noteExpiry(c, snapshot)
	return nil
}

// abortTimeout is how long a cancelled save waits for QEMU to stop writing. Delaying Ctrl-C this long is better than leaving the
// cluster paused.
const abortTimeout = 30 * time.Second

// resumeAfterFailure resumes the nodes that a failed or cancelled save has paused. It does no other cleanup, so that Ctrl-C is quick;
// the next command does the rest.
func resumeAfterFailure(ctx context.Context, c *handle.Locked) error {
	if ctx.Err() != nil {
		c.Events.Progressf(cluster.StepNote, step, "", "aborting the save, and resuming the nodes")
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
	}
	if _, err := unpause(ctx, c); err != nil {
		return fault.New("some nodes are still paused").Remedy("run `virtshift start`")
	}
	return nil
}

// AbandonSave undoes an unfinished save, if there is one. It resumes the nodes, asks libvirt which disk layers each node now writes
// to, stores those layers in the record, and deletes the other volumes that the save made.
func AbandonSave(ctx context.Context, c *handle.Locked) error {
	state := c.State()
	if !state.Saving() {
		return nil
	}
	c.Events.Progressf(cluster.StepNote, step, "", "giving up the unfinished save of %s", state.Operation.Snapshot)
	// Resume the nodes first, because that also aborts any save that libvirt is still writing.
	resumed, err := unpause(ctx, c)
	if err != nil {
		return err
	}
	disks, err := parallel.Map(state.Plan.Nodes, func(node cluster.Node) (record.Storage, error) {
		inUse, _, err := machine.DisksInUse(ctx, c.Libvirt, state, node)
		return inUse, err
	})
	if err != nil {
		return err
	}
	err = c.UpdateRecord(ctx, func(fresh *record.State) {
		for i, node := range state.Plan.Nodes {
			fresh.SetStorage(node.Name, disks[i])
		}
		for _, node := range resumed {
			fresh.MarkResumed(node.Name)
		}
		fresh.Operation = record.Operation{}
	})
	if err != nil {
		return err
	}
	if len(resumed) > 0 {
		if err := converge.CatchUp(ctx, c); err != nil {
			return err
		}
	}
	return machine.DeleteUnusedVolumes(ctx, c.Libvirt, c.Record)
}

// unpause resumes the paused nodes, and returns them. It first aborts any save that is still being written, because libvirt does not
// resume a domain during a save.
func unpause(ctx context.Context, c *handle.Locked) (resumed []cluster.Node, err error) {
	state := c.State()
	statuses, err := machine.Statuses(ctx, c.Libvirt, state, state.Plan.Nodes)
	resumed = machine.Where(statuses, func(n machine.Status) bool { return n.State == hypervisor.StatePaused })
	return resumed, errors.Join(err, parallel.Each(resumed, func(node cluster.Node) error {
		if err := c.Libvirt.AbortJob(ctx, state.Domain(node.Name)); err != nil {
			return err
		}
		return c.Libvirt.RunDomain(ctx, state.Domain(node.Name))
	}))
}
