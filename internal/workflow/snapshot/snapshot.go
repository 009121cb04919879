// Package snapshot saves a whole cluster at one moment, and returns to it.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/health"
)

const step = "snapshot"

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CheckName refuses what cannot name a snapshot.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fault.Invalid("%q cannot name a snapshot", name).Remedy("use up to 63 letters, digits, dots, dashes and underscores")
	}
	return nil
}

// Find returns a cluster's snapshot. Its error lists those that there are.
func Find(state *record.State, name string) (record.Snapshot, error) {
	var names []string
	for _, snapshot := range state.Snapshots {
		if snapshot.Name == name {
			return snapshot, nil
		}
		names = append(names, snapshot.Name)
	}
	if len(names) == 0 {
		return record.Snapshot{}, fault.Invalid("cluster %s has no snapshot %q; it has none", state.Plan.Name, name).Remedy("`virtshift snapshot save NAME` makes one")
	}
	return record.Snapshot{}, cluster.Invalidf("cluster %s has no snapshot %q; it has %s", state.Plan.Name, name, strings.Join(names, ", "))
}

// Nodes are those that the cluster had when a snapshot was saved.
func Nodes(snapshot record.Snapshot) []cluster.Node {
	nodes := make([]cluster.Node, len(snapshot.Nodes))
	for i, saved := range snapshot.Nodes {
		nodes[i] = saved.Node
	}
	return nodes
}

// everyNode includes the nodes that have left the plan, but whose domains and disks may still be there.
func everyNode(state *record.State) []cluster.Node {
	return slices.Concat(state.Plan.Nodes, state.PendingRemoval)
}

// WithoutMemory returns a snapshot as if its nodes had lost power at the moment of the save.
func WithoutMemory(snapshot record.Snapshot) record.Snapshot {
	snapshot.Nodes = slices.Clone(snapshot.Nodes)
	for i := range snapshot.Nodes {
		snapshot.Nodes[i].Memory, snapshot.Nodes[i].MemoryBytes = "", 0
	}
	return snapshot
}

// Sizes has the bytes of each snapshot's memory, and of what its disks add to those of earlier snapshots.
func Sizes(ctx context.Context, libvirt machine.Libvirt, state *record.State) ([]int64, error) {
	sizes := make([]int64, len(state.Snapshots))
	if len(sizes) == 0 || state.Removing {
		return sizes, nil
	}
	// A reboot of the host leaves the pool stopped.
	err := libvirt.StartPool(ctx, state.Pool())
	if errors.Is(err, hypervisor.ErrNotFound) {
		return sizes, nil
	}
	for i := 0; i < len(sizes) && err == nil; i++ {
		sizes[i], err = totalLength(ctx, libvirt, state, machine.OwnVolumes(state, i))
	}
	return sizes, err
}

// Delete removes a snapshot, and merges its layers with those that stand on them.
func Delete(ctx context.Context, c converge.Cluster, name string) error {
	state := c.Record.State()
	if state.Restoring == name {
		return fault.Invalid("snapshot %s is half restored", name).Remedy("run `virtshift start` to finish that, or restore another")
	}
	if _, err := Find(state, name); err != nil {
		return err
	}
	// A lost or moved disk only puts the merge off, so that a damaged snapshot can be deleted.
	err := converge.RetryOnReconnect(ctx, c, func() error { return converge.CheckNodes(ctx, c, everyNode(state), converge.ToDiscard) })
	if err != nil {
		return err
	}
	err = c.Record.Update(ctx, func(state *record.State) error {
		forget(state, name)
		return nil
	})
	if err != nil {
		return err
	}
	return giveSpaceBack(ctx, c)
}

// forget takes a snapshot out of the record, and notes that its layers are to be merged, so that the next command finishes the work.
func forget(state *record.State, name string) {
	state.Snapshots = slices.DeleteFunc(state.Snapshots, func(other record.Snapshot) bool { return other.Name == name })
	state.Merging = state.Restoring == ""
}

// giveSpaceBack deletes the memory of the snapshots that have left the record, and merges their layers.
func giveSpaceBack(ctx context.Context, c converge.Cluster) error {
	if err := machine.DeleteUnusedVolumes(ctx, c.Libvirt, c.Record); err != nil {
		return err
	}
	return MergeLayers(ctx, c)
}

// noteExpiry says for how long a snapshot is quick to restore. After that, the wait says what it does.
func noteExpiry(c converge.Cluster, snapshot record.Snapshot) {
	if expiry := health.SnapshotExpiry(c.Record.State(), snapshot); time.Now().Before(expiry) {
		c.Events.Progressf(cluster.StepNote, step, "", "the certificates in %s expire at %s; after that a restore %s", snapshot.Name, health.Date(expiry), health.Renewal)
	}
}

// describeWritable names the disks that a guest can change, for a message.
func describeWritable(node string, disks []libvirtxml.DomainDisk) (names []string) {
	for _, disk := range disks {
		if disk.ReadOnly == nil {
			names = append(names, strings.TrimSuffix(fmt.Sprintf("%s of %s (%s)", disk.Target.Dev, node, machine.DiskPath(disk)), " ()"))
		}
	}
	return names
}
