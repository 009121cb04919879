package readiness

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/health"
)

// waitForStage begins again whenever another command adds or removes a worker, or stops or starts one node,
// and once more if it finds that the nodes have been paused.
func (w waiter) waitForStage(ctx context.Context) (Result, error) {
	// After a removal that was cut short, DNS and the nodes would never match the plan.
	if state := w.State; state.Bootstrapped() && state.Restoring == "" && !state.Removing {
		if _, err := w.removeBootstrap(ctx, state); err != nil {
			return Result{}, err
		}
	}
	for {
		if err := w.awaitStarted(ctx); err != nil || w.stage == cluster.StageStarted {
			return Result{}, err
		}
		state, err := w.stateWithClocksSet(ctx)
		if err != nil {
			return Result{}, err
		}
		result, err := w.passUntilChange(ctx, state)
		if pause, paused := errors.AsType[unrecordedPause](err); paused {
			if err := w.recordPause(ctx, pause); err != nil {
				return Result{}, err
			}
			continue
		}
		if !errors.Is(err, errPlanChanged) {
			return result, err
		}
	}
}

// passUntilChange is passStages, but ends with errPlanChanged or an unrecordedPause as soon as the record is out of date.
func (w waiter) passUntilChange(ctx context.Context, state *record.State) (Result, error) {
	ctx, stop := w.untilPlanChanges(ctx, state)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if wereUntouched(state) {
		w.clockBehind = func(since time.Time) { cancel(unrecordedPause{since}) }
	}
	return w.passStages(ctx, state)
}

// passStages does not take the later stages through ssh: a worker may sit in Ignition until the masters serve it.
func (w waiter) passStages(ctx context.Context, state *record.State) (result Result, err error) {
	defer w.showLeases(ctx, state)()
	if w.stage == cluster.StageSSH {
		return Result{}, watch.SSH(ctx, w.events, w.Host, state.NodesToRun())
	}
	if !state.HasQuorum() {
		return Result{}, fault.New("%w: etcd has no quorum while `virtshift node stop` keeps %s off", cluster.ErrNotReady, record.NodeNames(state.NodesLeftOff())).
			Remedy("run `virtshift start`")
	}
	if !state.Bootstrapped() {
		if err := w.withAPI(ctx, state, func(ctx context.Context, api watch.API) error { return api.Bootstrap(ctx) }); err != nil {
			return Result{}, err
		}
	}
	if state, err = w.removeBootstrap(ctx, state); err != nil || w.stage == cluster.StageBootstrap {
		return Result{}, err
	}
	if renewing(state) {
		w.events.Progressf(cluster.StepWorking, "certificates", "",
			"the cluster's certificates expired at %s; it renews them while its nodes are approved, which can take 45 minutes",
			health.Date(health.Expiry(state)))
	}
	err = w.withAPI(ctx, state, func(ctx context.Context, api watch.API) error {
		if state.Stale {
			if err := api.RestartStalePods(ctx); err != nil {
				return err
			}
		}
		err := followRouters(ctx, w.access, api, func(api watch.API) error { return awaitCluster(ctx, api, state) })
		if err != nil {
			return err
		}
		if renewing(state) {
			w.events.Progressf(cluster.StepDone, "certificates", "", "the API and every kubelet have valid ones")
		}
		if !state.Reached.AtLeast(cluster.StageCluster) {
			w.trustIngress(ctx, api)
		}
		result = Result{ConsoleURL: api.ConsoleURL(ctx), Version: api.Version(ctx)}
		if was := state.Running.Version; was != "" && was != runningRelease(result.Version, state.Running).Version {
			return verifyEveryNode(ctx, api, state)
		}
		return nil
	})
	return result, err
}

// verifyEveryNode has a pod start on each node that runs. An upgrade reboots the nodes without the record hearing of it.
func verifyEveryNode(ctx context.Context, api watch.API, state *record.State) error {
	api.Plan, api.Unverified = state.Plan.WithNodes(state.NodesToRun()), map[string]bool{}
	for _, node := range api.Plan.Nodes {
		api.Unverified[node.Name] = true
	}
	return api.Nodes(ctx)
}

// awaitCluster leaves the operators out while a node is left off, since some of them never settle without it.
func awaitCluster(ctx context.Context, api watch.API, state *record.State) error {
	off := state.NodesLeftOff()
	if len(off) == 0 {
		return api.Cluster(ctx)
	}
	api.Events.Progressf(cluster.StepNote, "operators", "", "they are not waited for while `virtshift node stop` keeps %s off", record.NodeNames(off))
	api.Plan = state.Plan.WithNodes(state.NodesToRun())
	return api.Nodes(ctx)
}

// removeBootstrap returns the record after it. When `wait` runs beside `up`, the one with the lock does the work.
func (w waiter) removeBootstrap(ctx context.Context, state *record.State) (*record.State, error) {
	err := poll.Until(ctx, 200*time.Millisecond, func() (done bool, err error) {
		if converge.BootstrapIsGone(state) {
			return true, nil
		}
		err = w.change(ctx, func(c converge.Cluster) error { return converge.RemoveBootstrap(ctx, c) })
		if err != nil && !errors.Is(err, host.ErrLocked) {
			return false, err
		}
		state, err = w.state(ctx)
		return err == nil && converge.BootstrapIsGone(state), err
	})
	return state, err
}

// showLeases reports on leases until it is stopped. Nothing waits for them,
// since a node that is reached has its address however it came by it.
func (w waiter) showLeases(ctx context.Context, state *record.State) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var leases sync.WaitGroup
	if !state.Bootstrapped() {
		leases.Go(func() { _ = watch.Leases(ctx, w.events, w.Libvirt, state.Network(), state.NodesToRun()) })
	}
	return func() {
		cancel()
		leases.Wait()
	}
}
