package readiness

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
)

// unrecordedPause ends a pass through the stages that has found the nodes' clocks behind,
// as they are after `virsh suspend` or after the host has slept.
type unrecordedPause struct{ since time.Time }

func (unrecordedPause) Error() string { return "the nodes' clocks are behind" }

// wereUntouched reports whether the record knows of no boot or resume since the cluster was last ready.
func wereUntouched(state *record.State) bool {
	return state.Bootstrapped() && !slices.ContainsFunc(state.NodesToRun(), func(node cluster.Node) bool {
		machine := state.Machines[node.Name]
		return !machine.Started.IsZero() || !machine.Resumed.IsZero()
	})
}

// recordPause treats a pause that somebody else made like a pause of virtshift's own.
func (w waiter) recordPause(ctx context.Context, pause unrecordedPause) error {
	return poll.Until(ctx, 200*time.Millisecond, func() (bool, error) {
		err := w.change(ctx, func(c converge.Cluster) error {
			return c.Record.Update(ctx, func(state *record.State) error {
				if !wereUntouched(state) {
					return nil // Another command has dealt with the nodes meanwhile.
				}
				for _, node := range state.NodesToRun() {
					state.MarkResumed(node.Name)
				}
				state.PausedSince = pause.since
				return nil
			})
		})
		if errors.Is(err, host.ErrLocked) {
			return false, nil
		}
		return true, err
	})
}

// stateWithClocksSet returns the record once the clocks of resumed nodes are set, since only then does the record say
// whether the pause was long. The command that has the lock sets them, and this command does if that command was killed.
func (w waiter) stateWithClocksSet(ctx context.Context) (state *record.State, err error) {
	err = poll.Until(ctx, 200*time.Millisecond, func() (bool, error) {
		var err error
		if state, err = w.state(ctx); err != nil {
			return false, err
		}
		if !slices.ContainsFunc(state.NodesToRun(), func(node cluster.Node) bool { return state.Machines[node.Name].ClockBehind }) {
			return true, nil
		}
		err = w.change(ctx, func(c converge.Cluster) error { return converge.CatchUp(ctx, c) })
		if errors.Is(err, host.ErrLocked) {
			return false, nil
		}
		return false, err
	})
	return state, err
}
