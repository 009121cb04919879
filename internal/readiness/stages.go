package readiness

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/converge"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/network"
)

// waitForStage waits for each stage in turn, up to w.stage. It starts over when another command adds, removes, stops or starts a node,
// when a fault begins or ends, and when it finds that the nodes have been paused.
func (w waiter) waitForStage(ctx context.Context) (Result, error) {
	// Finish an interrupted removal of the bootstrap node first, since DNS and the nodes would otherwise never match the plan.
	if state := w.State(); state.Bootstrapped() && !state.Restoring() && !state.Incomplete() {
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
		// A fault may have begun or ended since the last look at the record. It may then be the reason for any error or success.
		if ctx.Err() == nil && w.hasChanged(ctx, state) {
			continue
		}
		if pause, paused := errors.AsType[unrecordedPause](err); paused {
			if err := w.recordPause(ctx, pause); err != nil {
				return Result{}, err
			}
			continue
		}
		if errors.Is(err, errPlanChanged) {
			continue
		}
		if err != nil {
			return Result{}, err
		}
		result.Impaired, result.Faults, result.lastFaultEnd = leavesOut(state, w.stage), state.Faults, state.LastFaultEnd()
		return result, nil
	}
}

// passUntilChange is passStages, but ends with errPlanChanged or an unrecordedPause as soon as state no longer describes the nodes.
func (w waiter) passUntilChange(ctx context.Context, state *record.State) (Result, error) {
	ctx, stop := untilPlanChanges(ctx, w.access, state)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if wereUntouched(state) {
		w.clockBehind = func(since time.Time) { cancel(unrecordedPause{since}) }
	}
	return w.passStages(ctx, state)
}

// passStages waits for each stage up to the wanted stage. The stages after ssh do not wait for SSH, because a worker stays in Ignition
// until the masters serve its config.
func (w waiter) passStages(ctx context.Context, state *record.State) (result Result, err error) {
	defer w.showLeases(ctx, state)()
	if w.stage == cluster.StageSSH {
		w.noteLeftOut(state)
		nodes := state.NodesToRunExcept(record.Impairment.Unreachable)
		return Result{}, watch.SSH(ctx, w.events, network.NewDialer(w.Host, state.Plan), nodes)
	}
	if !state.HasQuorum() {
		return Result{}, w.withoutQuorum(ctx, state)
	}
	w.noteLeftOut(state)
	if !state.Bootstrapped() {
		if err := w.withAPI(ctx, state, func(ctx context.Context, api watch.API) error { return api.Bootstrap(ctx) }); err != nil {
			return Result{}, err
		}
	}
	state, err = w.removeBootstrap(ctx, state)
	if err != nil || w.stage == cluster.StageBootstrap {
		return Result{}, err
	}
	if renewing(state) {
		w.events.Progressf(cluster.StepWorking, "certificates", "",
			"the cluster's certificates expired at %s; it renews them while its nodes are approved, which can take 45 minutes",
			converge.FormatDate(converge.CertificateExpiry(state)))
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
			w.events.Progressf(cluster.StepDone, "certificates", "", "the API and every kubelet have valid certificates")
		}
		if !state.Reached.AtLeast(cluster.StageCluster) {
			w.trustIngress(ctx, api)
		}
		var lookup sync.WaitGroup
		lookup.Go(func() { result.ConsoleURL = api.ConsoleURL(ctx) })
		result.Version = api.Version(ctx)
		lookup.Wait()
		if was := state.Running.Version; was != "" && was != runningRelease(result.Version, state.Running).Version {
			return verifyEveryNode(ctx, api, state)
		}
		return nil
	})
	return result, err
}

// verifyEveryNode waits until a new pod starts on each running node. It is needed after an upgrade, because an upgrade reboots the nodes,
// and the cluster's record does not show those reboots.
func verifyEveryNode(ctx context.Context, api watch.API, state *record.State) error {
	api.Plan, api.Unverified = state.Plan.WithNodes(state.NodesToRunExcept(record.Impairment.MayNotBeReady)), map[string]bool{}
	for _, node := range api.Plan.Nodes {
		api.Unverified[node.Name] = true
	}
	return api.Nodes(ctx)
}

// awaitCluster waits until the cluster is ready. While a node is stopped on purpose or has a fault, it does not wait for the operators,
// pools and routers, because some of those never settle without every node.
func awaitCluster(ctx context.Context, api watch.API, state *record.State) error {
	if !state.Impaired() {
		return api.Cluster(ctx)
	}
	api.Plan = state.Plan.WithNodes(state.NodesToRunExcept(record.Impairment.MayNotBeReady))
	return api.Nodes(ctx)
}

// removeBootstrap removes the bootstrap node, and returns the updated record. If another command holds the lock, removeBootstrap waits
// for that command to remove the node.
func (w waiter) removeBootstrap(ctx context.Context, state *record.State) (*record.State, error) {
	err := poll.Until(ctx, 200*time.Millisecond, func() (done bool, err error) {
		if converge.BootstrapIsGone(state) {
			return true, nil
		}
		err = w.change(ctx, func(c *handle.Locked) error { return converge.RemoveBootstrap(ctx, c) })
		if err != nil && !errors.Is(err, host.ErrLocked) {
			return false, err
		}
		state, err = w.state(ctx)
		return err == nil && converge.BootstrapIsGone(state), err
	})
	return state, err
}

// showLeases reports the nodes' DHCP leases until stop is called. No stage waits for a lease, because a node that can be reached
// evidently has its address.
func (w waiter) showLeases(ctx context.Context, state *record.State) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var leases sync.WaitGroup
	if !state.Bootstrapped() {
		read := func() (hypervisor.Leases, error) { return network.Leases(ctx, w.Libvirt, w.Host, state) }
		leases.Go(func() { _ = watch.Leases(ctx, w.events, read, state.NodesToRun()) })
	}
	return func() {
		cancel()
		leases.Wait()
	}
}
