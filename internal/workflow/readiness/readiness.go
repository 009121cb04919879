// Package readiness takes running nodes through the stages to a ready cluster.
package readiness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/evidence"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// recheckTimeout bounds a look at a cluster that has been ready before.
const recheckTimeout = 2 * time.Second

// ErrTimedOut is the cause that a command gives its context when its time is up.
var ErrTimedOut = fault.Mark(errors.New("timed out"), cluster.ErrNotReady)

var errFatalFinding = fault.Mark(errors.New("found a cause that cannot heal"), cluster.ErrNotReady)

// Result is what a wait learned. With an error, only Findings is set.
type Result struct {
	ConsoleURL string
	Version    kube.ClusterVersion
	Findings   []cluster.Finding
}

// access is how a wait gets at the record: it holds the lock, or it runs beside a command that may.
type access interface {
	// awaitStarted returns once every node that is due runs.
	awaitStarted(context.Context) error
	// state is the record as it is now.
	state(context.Context) (*record.State, error)
	// change runs work under the lock. Its error matches host.ErrLocked while another command has it.
	change(context.Context, func(converge.Cluster) error) error
	// untilPlanChanges returns a context that ends with errPlanChanged when the nodes are no longer those of a record.
	untilPlanChanges(context.Context, *record.State) (context.Context, context.CancelFunc)
}

type waiter struct {
	*target.Cluster
	access
	events cluster.Sink
	stage  cluster.Stage
	// clockBehind is watch.API's ClockBehind, for one pass through the stages.
	clockBehind func(since time.Time)
}

// AfterStart watches a cluster to a stage, for the command that holds its lock and has just made every node run.
func AfterStart(ctx context.Context, l *target.Locked, stage cluster.Stage) (Result, error) {
	w := waiter{Cluster: l.View(), access: lockHolder{l.Cluster}, events: l.Events, stage: stage}
	if stage == cluster.StageStarted {
		return Result{}, w.recordStage(ctx, Result{})
	}
	return w.wait(ctx, true)
}

// Beside watches a cluster to a stage while other commands may change it.
func Beside(ctx context.Context, c *target.Cluster, stage cluster.Stage, events cluster.Sink) (Result, error) {
	return waiter{Cluster: c, access: bystander{c, events}, events: events, stage: stage}.wait(ctx, false)
}

// wait follows running nodes to the stage, while evidence of faults is gathered beside it.
func (w waiter) wait(ctx context.Context, justStarted bool) (Result, error) {
	// A cluster that got there before is most likely there still, and gathering evidence would only slow the look.
	if w.State.Reached.AtLeast(w.stage) {
		quickCtx, cancel := context.WithTimeout(ctx, recheckTimeout)
		result, err := w.waitForStage(quickCtx)
		if cancel(); err == nil {
			return result, w.recordStage(ctx, result)
		}
	}
	watchCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	sources := w.Sources(w.stage, w.Redactor(w.events))
	sources.Started = justStarted
	monitor := evidence.Watch(watchCtx, sources, w.events)
	go func() {
		select {
		case <-monitor.Fatal():
			cancel(errFatalFinding)
		case <-watchCtx.Done():
		}
	}()
	result, err := w.waitForStage(watchCtx)
	if unmet, ok := errors.AsType[*watch.Unmet](err); ok && errors.Is(context.Cause(ctx), ErrTimedOut) {
		monitor.RanOut(unmet.Summary())
	}
	findings := monitor.Stop()
	switch {
	case err == nil:
		return result, w.recordStage(ctx, result)
	case errors.Is(err, errFatalFinding) && len(findings) > 0:
		err = fault.Mark(fmt.Errorf("cluster %s cannot become ready as it is, and is kept for inspection", w.State.Plan.Name), cluster.ErrNotReady)
	}
	return Result{Findings: findings}, err
}

// recordStage leaves it to another command that holds the lock.
func (w waiter) recordStage(ctx context.Context, result Result) error {
	err := w.change(ctx, func(c converge.Cluster) error {
		if state := c.Record.State(); w.stage == cluster.StageCluster && state.Reached != w.stage && !onlyPaused(state) {
			if err := converge.RecordCertificates(ctx, c); err != nil {
				return err
			}
		}
		return c.Record.Update(ctx, func(state *record.State) error {
			if !state.Reached.AtLeast(w.stage) {
				state.Reached = w.stage
			}
			if w.stage.AtLeast(state.Stage) {
				state.Importing = ""
			}
			if w.stage == cluster.StageCluster {
				state.Running, state.ConsoleURL = runningRelease(result.Version, state.Running), result.ConsoleURL
				if state.Stale {
					state.Stale, state.Paused = false, 0
				}
				for name, machine := range state.Machines {
					machine.Started, machine.Resumed = time.Time{}, time.Time{}
					state.Machines[name] = machine
				}
			}
			return nil
		})
	})
	if errors.Is(err, host.ErrLocked) {
		return nil
	}
	return err
}
