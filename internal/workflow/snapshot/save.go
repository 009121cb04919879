package snapshot

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
)

// Request says which snapshot to save.
type Request struct {
	Name string
	// Replace lets the new snapshot take the place of an existing snapshot of that name.
	Replace bool
	// Force saves although a node has a disk that a snapshot cannot cover.
	Force bool
	// FilesDigest is the digest of the directory's files now. It is used only if the record does not say which files were applied.
	FilesDigest string
}

// Save keeps every node at one moment: the memory and disks of a running
// cluster, which it pauses meanwhile, or the disks of a stopped one.
// A snapshot that is replaced stays whole until the record write that commits the new snapshot.
func Save(ctx context.Context, c converge.Cluster, request Request) (running bool, err error) {
	// The first release merged nothing, so its clusters may be at libvirt's limit with no snapshot to delete.
	if state := c.Record.State(); slices.ContainsFunc(state.MachineNames(), func(node string) bool { return machine.ChainLength(state, node) >= machine.MaxChain }) {
		if err := MergeLayers(ctx, c); err != nil {
			return false, err
		}
	}
	if running, err = CheckSavable(ctx, c, request); err != nil {
		return false, err
	}
	if err := converge.RecordCertificates(ctx, c); err != nil {
		return false, err
	}
	if running {
		c.Members.FreeMemory(ctx, c.Record.State())
	}
	replaced := frozenDisk(c.Record.State(), request.Name)
	err = converge.RetryOnReconnect(ctx, c, func() error {
		if err := AbandonSave(ctx, c); err != nil {
			return err
		}
		if frozenDisk(c.Record.State(), request.Name) != replaced {
			return nil // The answer to the last write was lost.
		}
		return saveNodes(ctx, c, request, running)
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

// frozenDisk returns a volume that tells a snapshot from its replacement. It is empty if there is no such snapshot.
func frozenDisk(state *record.State, name string) string {
	snapshot, err := Find(state, name)
	if err != nil {
		return ""
	}
	return snapshot.Nodes[0].Disk
}

// saveNodes leaves running nodes paused. The final record write commits the snapshot.
func saveNodes(ctx context.Context, c converge.Cluster, request Request, running bool) error {
	name := request.Name
	pool, err := machine.OpenPool(ctx, c.Libvirt, c.Record.State())
	if err != nil {
		return err
	}
	if err := checkSpace(ctx, c); err != nil {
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
	err = c.Record.Update(ctx, func(state *record.State) error {
		for _, node := range state.Plan.Nodes {
			layers = append(layers, pool.ReserveSave(state, node, running))
		}
		state.Saving = name
		return nil
	})
	if err != nil {
		return err
	}
	state := c.Record.State()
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
		if err := parallel.Each(layers, func(l machine.Layer) error { return c.Libvirt.PauseDomain(ctx, state.Domain(l.Name)) }); err != nil {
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
	snapshot := record.Snapshot{Name: name, Created: paused, Reached: state.Reached, Nodes: saved, Host: savedOn}
	snapshot.Contents = state.CopyContents()
	snapshot.ConfigDigest = cmp.Or(state.ConfigDigest, request.FilesDigest)
	err = c.Record.Update(ctx, func(state *record.State) error {
		for _, layer := range layers {
			state.SetStorage(layer.Name, layer.Next)
		}
		if frozenDisk(state, name) != "" {
			forget(state, name)
		}
		state.Snapshots = append(state.Snapshots, snapshot)
		state.Saving = ""
		return nil
	})
	if err == nil {
		c.Events.Progressf(cluster.StepDone, step, "", "saved %s", name)
		noteExpiry(c, snapshot)
	}
	return err
}

// abortTimeout is how long a cancelled save waits for QEMU to stop writing, which is better than leaving a cluster paused.
const abortTimeout = 30 * time.Second

// resumeAfterFailure has time for nothing else after a cancellation. The next command does the rest.
func resumeAfterFailure(ctx context.Context, c converge.Cluster) error {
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

// AbandonSave keeps each node on whichever disk libvirt has it on, and drops the rest of any unfinished save.
func AbandonSave(ctx context.Context, c converge.Cluster) error {
	state := c.Record.State()
	if state.Saving == "" {
		return nil
	}
	c.Events.Progressf(cluster.StepNote, step, "", "giving up the unfinished save of %s", state.Saving)
	// Resuming comes first because it ends a save that the daemon is still making.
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
	err = c.Record.Update(ctx, func(fresh *record.State) error {
		for i, node := range state.Plan.Nodes {
			fresh.SetStorage(node.Name, disks[i])
		}
		for _, node := range resumed {
			fresh.MarkResumed(node.Name)
		}
		fresh.Saving = ""
		return nil
	})
	if err == nil && len(resumed) > 0 {
		err = converge.CatchUp(ctx, c)
	}
	if err != nil {
		return err
	}
	return machine.DeleteUnusedVolumes(ctx, c.Libvirt, c.Record)
}

// unpause aborts any save that is still being written, since libvirt resumes no domain meanwhile.
func unpause(ctx context.Context, c converge.Cluster) (resumed []cluster.Node, err error) {
	state := c.Record.State()
	statuses, err := machine.Statuses(ctx, c.Libvirt, state, state.Plan.Nodes)
	resumed = machine.Where(statuses, func(n machine.Status) bool { return n.State == hypervisor.StatePaused })
	return resumed, errors.Join(err, parallel.Each(resumed, func(node cluster.Node) error {
		if err := c.Libvirt.AbortJob(ctx, state.Domain(node.Name)); err != nil {
			return err
		}
		return c.Libvirt.RunDomain(ctx, state.Domain(node.Name))
	}))
}
