package provision

import (
	"context"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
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
