// Package recovery is the one place that deals with the work of a command that was interrupted.
package recovery

import (
	"context"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/shell"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/snapshot"
)

// Purpose is what a command is about to do, which decides what becomes of an interrupted restore.
type Purpose int

// The purposes.
const (
	// Install is up, which also takes a cluster that is half made or half removed.
	Install Purpose = iota
	// Run is start and scale, which finish an interrupted restore, as Install does.
	Run
	// Save refuses a cluster that is half restored.
	Save
	// Keep is stop, snapshot delete and another restore, which leave an interrupted restore as it is.
	Keep
)

// Check refuses a cluster that a command must not build on. It changes nothing.
func Check(state *record.State, purpose Purpose) error {
	switch name := state.Plan.Name; {
	case purpose == Install:
	case state.Removing && state.Importing != "":
		return fault.Invalid("cluster %s is half imported", name).Remedy("run the same `virtshift import` again, or `virtshift down %s`", name)
	case state.Removing:
		return fault.Invalid("cluster %s is half removed", name).Remedy("run `virtshift down %s` to finish", name)
	case !state.Booted():
		return fault.Invalid("cluster %s is half made", name).Remedy("run `virtshift up --dir %s` to finish", shell.Quote(state.Dir))
	case purpose == Save && state.Restoring != "":
		return fault.Invalid("cluster %s is half restored to snapshot %s, and has no state of its own to save", name, state.Restoring).
			Remedy("run `virtshift start`, which finishes that restore")
	}
	return nil
}

// Settle deals with what an interrupted command left. After Install's, there may be no cluster.
func Settle(ctx context.Context, c converge.Cluster, purpose Purpose) error {
	state := c.Record.State()
	if state == nil {
		return nil
	}
	if err := Check(state, purpose); err != nil {
		return err
	}
	if state.Removing {
		return StartAfresh(ctx, c)
	}
	// Any other command decides for itself whether the nodes run. The next export starts them again.
	if state.StoppedForExport && purpose != Save {
		if err := SetStoppedForExport(ctx, c, false); err != nil {
			return err
		}
	}
	if err := snapshot.AbandonSave(ctx, c); err != nil {
		return err
	}
	if state.Merging {
		if err := snapshot.MergeLayers(ctx, c); err != nil {
			return err
		}
	}
	if state.Restoring == "" || purpose == Keep {
		return nil
	}
	c.Events.Progressf(cluster.StepNote, "snapshot", "", "finishing the interrupted restore of %s", state.Restoring)
	return snapshot.Restore(ctx, c, state.Restoring, state.DisksOnly)
}

// SetStoppedForExport stores whether an export owes the nodes a start, so that a kill does not leave them off unnoticed.
func SetStoppedForExport(ctx context.Context, c converge.Cluster, stopped bool) error {
	return c.Record.Update(ctx, func(state *record.State) error {
		state.StoppedForExport = stopped
		return nil
	})
}

// StartAfresh removes a cluster that holds nothing worth keeping.
func StartAfresh(ctx context.Context, c converge.Cluster) error {
	c.Events.Progressf(cluster.StepNote, "plan", "", "removing what an unfinished run left, to start afresh")
	_, err := converge.Destroy(ctx, c)
	return err
}
