package provision

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/kube"
	"github.com/virtshift/virtshift/internal/watch"
)

// ScaleOptions adjust Scale.
type ScaleOptions struct {
	Workers int
	// Force allows fewer workers than the routers need, and removes workers that do not drain.
	Force bool
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Scale sets a running cluster's number of workers, and waits for the stage
// that its Up asked for. Leaving workers, the last ones, are drained first.
func Scale(ctx context.Context, options Options, scale ScaleOptions) (Outcome, error) {
	return change(ctx, options, scale.Timeout, func(ctx context.Context, s *session) (Outcome, error) {
		if err := s.finishRestore(ctx); err != nil {
			return s.fail(err)
		}
		plan, err := s.rec.Plan.WithWorkers(scale.Workers, s.rec.Config.Worker)
		if err != nil {
			return Outcome{}, err
		}
		state, _, err := s.state(ctx)
		if err != nil {
			return Outcome{}, err
		}
		if state == StateStopped {
			return Outcome{}, cluster.Invalidf("cluster %s is stopped; run `virtshift start` first", plan.Name)
		}
		if err := s.adoptWorkers(ctx, plan, scale.Force); err != nil {
			return Outcome{}, err
		}
		stage := s.rec.Stage
		if stage == cluster.StageCluster && scale.Workers < s.routerWorkers() {
			s.events.Progressf(cluster.StepWarning, "scale", "", "ingress is degraded with %d workers, so the operators are not waited for", scale.Workers)
			stage = cluster.StageBootstrap
		}
		return s.resume(ctx, stage)
	})
}

// routerWorkers is how many workers the routers need. Their number is fixed at
// install time: two, on distinct nodes, or one if there was one worker.
func (s *session) routerWorkers() int {
	if slices.ContainsFunc(s.rec.Plan.RouterNodes(), func(node cluster.Node) bool { return node.Role == cluster.RoleMaster }) {
		return 0
	}
	return min(s.rec.InstalledWorkers, 2)
}

// adoptWorkers stores a plan that differs from the record's in its workers, once those that leave are drained.
func (s *session) adoptWorkers(ctx context.Context, plan cluster.Plan, force bool) error {
	before, count := s.rec.Plan.NodesOf(cluster.RoleWorker), len(plan.NodesOf(cluster.RoleWorker))
	if !s.rec.Booted() {
		s.rec.InstalledWorkers = count
	}
	if count < len(before) {
		if need := s.routerWorkers(); count < need && !force {
			return cluster.Invalidf("the routers need %d workers, since the masters of cluster %s cannot run them; keep that many, or use `virtshift scale --workers %d --force`", need, plan.Name, count)
		}
		if err := s.drain(ctx, before[count:], force); err != nil {
			return err
		}
	}
	if err := s.refuseForeignNames(ctx, s.rec, plan); err != nil {
		return err
	}
	// A worker that an interrupted scale was removing goes first, so that it comes back new.
	if count > len(before) && len(s.rec.Departing) > 0 {
		if err := s.converge(ctx); err != nil {
			return err
		}
	}
	s.rec.SetPlan(plan)
	return s.save(ctx)
}

const (
	drainTimeout = 10 * time.Minute
	// forcedDrainTimeout is Kubernetes' default grace period for a pod.
	forcedDrainTimeout = 30 * time.Second
)

// drain cordons workers and waits for their pods to leave. If they do not, it
// uncordons them and fails, unless forced.
func (s *session) drain(ctx context.Context, workers []cluster.Node, force bool) error {
	client, err := s.kube()
	if err != nil || !s.rec.Bootstrapped() {
		return nil //nolint:nilerr // With no kubeconfig, or no cluster yet, there is nothing to drain.
	}
	defer client.Close()
	timeout := drainTimeout
	if force {
		timeout = forcedDrainTimeout
	}
	drainCtx, cancel := context.WithTimeoutCause(ctx, timeout, notReady{fmt.Errorf("gave up after %s", timeout)})
	defer cancel()
	err = watch.Until(drainCtx, s.events, "drain", "see `oc get poddisruptionbudgets -A`, or scale with --force", func() (bool, string) {
		switch remaining, err := s.evict(drainCtx, client, workers); {
		case err != nil:
			return false, err.Error()
		case len(remaining) > 0:
			return false, fmt.Sprintf("%d pods are left: %s", len(remaining), strings.Join(remaining[:min(len(remaining), 3)], ", "))
		}
		return true, "drained " + nodeNames(workers)
	})
	if err == nil || force && ctx.Err() == nil {
		return nil
	}
	undoCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	for _, worker := range workers {
		if client.SetSchedulable(undoCtx, s.rec.Plan.Hostname(worker), true) != nil {
			s.events.Progressf(cluster.StepWarning, "drain", worker.Name, "may be left cordoned; run `oc adm uncordon %s`", s.rec.Plan.Hostname(worker))
		}
	}
	return err
}

// evict cordons every worker before it evicts from any, so that no pod moves to one that is leaving too.
func (s *session) evict(ctx context.Context, client *kube.Client, workers []cluster.Node) (remaining []string, err error) {
	for _, worker := range workers {
		if err := client.SetSchedulable(ctx, s.rec.Plan.Hostname(worker), false); err != nil {
			return nil, err
		}
	}
	statuses, err := s.statuses(ctx, workers)
	if err != nil {
		return nil, err
	}
	// Pods on a node that is off never finish terminating.
	for _, n := range slices.DeleteFunc(statuses, func(n nodeStatus) bool { return !n.Active() }) {
		pods, err := client.Evict(ctx, s.rec.Plan.Hostname(n.node))
		if err != nil {
			return nil, err
		}
		remaining = append(remaining, pods...)
	}
	return remaining, nil
}
