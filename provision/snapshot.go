package provision

import (
	"context"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/health"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/snapshot"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// Snapshot describes a saved state of a whole cluster.
type Snapshot struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// Memory is true if the cluster was running, so that a restore boots nothing.
	Memory bool     `json:"memory"`
	Nodes  []string `json:"nodes"`
	// Bytes is the size of its memory, and of what its disks add to those of earlier snapshots.
	Bytes int64 `json:"bytes"`
	// CertificatesExpire is the time after which a restore must first have them renewed.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero"`
	// Version is that of the release that the cluster ran, if it was known.
	Version string `json:"version,omitempty"`
	// Outdated says that the files in the cluster's directory differ from those that up had applied when it was saved.
	Outdated bool `json:"outdated"`
}

// Snapshots lists a cluster's snapshots, the oldest first.
func Snapshots(ctx context.Context, options Options) ([]Snapshot, error) {
	return withCluster(ctx, options, func(c *target.Cluster) ([]Snapshot, error) {
		snapshots, digest := []Snapshot{}, project.Digest(c.Files.Dir)
		sizes, err := snapshot.Sizes(ctx, c.Libvirt, c.State)
		if err != nil {
			return nil, err
		}
		for i, stored := range c.State.Snapshots {
			entry := Snapshot{Name: stored.Name, Created: stored.Created, Memory: snapshot.HasMemory(stored), Bytes: sizes[i], CertificatesExpire: health.SnapshotExpiry(c.State, stored)}
			entry.Version = stored.Running.Version
			entry.Outdated = digest != "" && stored.ConfigDigest != "" && digest != stored.ConfigDigest
			for _, node := range stored.Nodes {
				entry.Nodes = append(entry.Nodes, node.Name)
			}
			snapshots = append(snapshots, entry)
		}
		return snapshots, nil
	})
}

// SaveSnapshot keeps every node at one moment: memory and disks of a running
// cluster, which it pauses meanwhile and then watches to the stage that its Up
// asked for if it was there, or the disks of a stopped one. A zero timeout means DefaultTimeout.
func SaveSnapshot(ctx context.Context, options Options, name string, timeout time.Duration) (Outcome, error) {
	return SaveSnapshotWith(ctx, options, name, SaveOptions{Timeout: timeout})
}

// SaveOptions adjust SaveSnapshotWith.
type SaveOptions struct {
	// Replace lets the new snapshot take the place of an existing snapshot of that name. At every moment, one of the two is whole.
	Replace bool
	// Force saves though a node has an attached disk, which a snapshot cannot cover.
	Force bool
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
	// RenewCertificates first has a ready cluster replace those that would expire within three weeks.
	RenewCertificates bool
}

// ErrNoLogin says that certificates could not be renewed because a node refused our SSH key. Nothing has been changed.
var ErrNoLogin = readiness.ErrNoLogin

// SaveSnapshotWith is SaveSnapshot with options.
func SaveSnapshotWith(ctx context.Context, options Options, name string, save SaveOptions) (Outcome, error) {
	if err := snapshot.CheckName(name); err != nil {
		return Outcome{}, err
	}
	return withLockedCluster(ctx, options, save.Timeout, recovery.Save, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		if err := recovery.Settle(ctx, l.Cluster, recovery.Save); err != nil {
			return Outcome{}, err
		}
		request := snapshot.Request{Name: name, Replace: save.Replace, Force: save.Force, FilesDigest: project.Digest(l.Files.Dir)}
		if save.RenewCertificates {
			if _, err := snapshot.CheckSavable(ctx, l.Cluster, request); err != nil {
				return Outcome{}, err
			}
			if err := readiness.RenewCertificates(ctx, l); err != nil {
				return Outcome{}, err
			}
		}
		if err := readiness.RecordVersion(ctx, l); err != nil {
			return Outcome{}, err
		}
		wasReady := readiness.LooksReady(ctx, l.View())
		running, err := snapshot.Save(ctx, l.Cluster, request)
		switch {
		case err != nil:
			return Outcome{}, err
		case !running:
			return Outcome{Name: l.Record.State().Plan.Name}, nil
		case !wasReady:
			l.Events.Progressf(cluster.StepWarning, "snapshot", "", "%s holds a cluster that was not ready, so it is not waited for; `virtshift wait` does that", name)
			return watchAfterStart(ctx, l, cluster.StageStarted)
		}
		return watchAfterStart(ctx, l, l.Record.State().Stage)
	})
}

// RestoreOptions adjust RestoreSnapshot.
type RestoreOptions struct {
	// Confirm, if set, is asked first, with the cluster's name. Its error ends the call with nothing changed.
	Confirm func(cluster string) error
	// DisksOnly leaves the snapshot's memory out, so the nodes boot from its disks as after a power cut.
	DisksOnly bool
	// Force restores even if the host lacks the memory.
	Force bool
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// RestoreSnapshot discards a cluster's present state for a snapshot's, with the
// nodes and DNS records of that moment, and waits for the stage that its Up
// asked for. The snapshot stays, and can be restored again.
func RestoreSnapshot(ctx context.Context, options Options, name string, restore RestoreOptions) (Outcome, error) {
	return withLockedCluster(ctx, options, restore.Timeout, recovery.Keep, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		saved, err := snapshot.Find(l.Record.State(), name)
		if err != nil {
			return Outcome{}, err
		}
		if restore.DisksOnly {
			saved = snapshot.WithoutMemory(saved)
		}
		var booting []cluster.Node
		if !snapshot.HasMemory(saved) {
			booting = snapshot.Nodes(saved)
		}
		if err := hostcheck.BeforeBoot(ctx, l, snapshot.Nodes(saved), booting, restore.Force); err != nil {
			return Outcome{}, err
		}
		if err := warnOfHostChanges(ctx, l, saved); err != nil {
			return Outcome{}, err
		}
		slow := snapshot.WhySlow(l.Record.State(), saved, time.Now())
		if slow != "" {
			l.Events.Progressf(cluster.StepNote, "snapshot", "", "restoring %s will be slow: %s", name, slow)
		}
		if restore.Confirm != nil {
			if err := restore.Confirm(l.Record.State().Plan.Name); err != nil {
				return Outcome{}, err
			}
		}
		if err := recovery.Settle(ctx, l.Cluster, recovery.Keep); err != nil {
			return Outcome{}, err
		}
		if err := snapshot.Restore(ctx, l.Cluster, name, restore.DisksOnly); err != nil {
			return explain(l.View(), err)
		}
		outcome, err := resume(ctx, l, l.Record.State().Stage)
		outcome.Healed = slow != "" && outcome.Stage == cluster.StageCluster
		if outcome.Healed {
			adviseSavingAgain(l, name)
		}
		return outcome, err
	})
}

// warnOfHostChanges comes before the question, since a guest that resumes and then crashes has no way back.
func warnOfHostChanges(ctx context.Context, l *target.Locked, saved record.Snapshot) error {
	changes, err := snapshot.HostChanges(ctx, l.Cluster, saved)
	if err != nil || changes == "" {
		return err
	}
	l.Events.Progressf(cluster.StepWarning, "snapshot", "",
		"the host has changed since %s was saved (%s), so its memory may not load, or the nodes may crash; `%s` boots them from its disks",
		saved.Name, changes, snapshot.DisksOnlyCommand(l.Record.State(), saved.Name))
	return nil
}

// adviseSavingAgain says how to keep the work that a slow restore has done.
func adviseSavingAgain(l *target.Locked, name string) {
	state := l.Record.State()
	command := fmt.Sprintf("virtshift snapshot save %s %s --replace", state.Plan.Name, name)
	if time.Until(health.Expiry(state)) < RenewWithin {
		command += " --renew-certificates"
	}
	l.Events.Progressf(cluster.StepNote, "snapshot", "", "to make the next restore quick, run `%s` before you change the cluster", command)
}

// RenewWithin is how close to their end a cluster's certificates are worth renewing before a save.
const RenewWithin = 7 * 24 * time.Hour

// DeleteSnapshot removes a snapshot and gives its space back, while the nodes go on running.
func DeleteSnapshot(ctx context.Context, options Options, name string) error {
	_, err := withLockedCluster(ctx, options, 0, recovery.Keep, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		if err := recovery.Settle(ctx, l.Cluster, recovery.Keep); err != nil {
			return Outcome{}, err
		}
		return Outcome{}, snapshot.Delete(ctx, l.Cluster, name)
	})
	return err
}
