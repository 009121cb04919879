package provision

import (
	"context"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/extras"
	"github.com/virtshift/virtshift/internal/workflow/health"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/snapshot"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// DefaultStopTimeout is long enough for a real node to shut down by itself.
const DefaultStopTimeout = 5 * time.Minute

// Start runs a stopped cluster again, also after the host has rebooted, and
// waits for the stage that its Up asked for. A zero timeout means DefaultTimeout.
func Start(ctx context.Context, options Options, timeout time.Duration) (Outcome, error) {
	return StartWith(ctx, options, StartOptions{Timeout: timeout})
}

// StartOptions adjust StartWith.
type StartOptions struct {
	// Force starts the nodes even if the host lacks the memory.
	Force bool
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// StartWith is Start with options.
func StartWith(ctx context.Context, options Options, start StartOptions) (Outcome, error) {
	return withLockedCluster(ctx, options, start.Timeout, recovery.Run, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		nodes, err := hostcheck.NodesAfterStart(ctx, l, l.Record.State().WithEveryNodeDue().NodesToRun())
		if err != nil {
			return Outcome{}, err
		}
		if err := hostcheck.BeforeStart(ctx, l, nodes, start.Force); err != nil {
			return Outcome{}, err
		}
		if err := l.ClaimDirectory(ctx); err != nil {
			return Outcome{}, err
		}
		if err := recovery.Settle(ctx, l.Cluster, recovery.Run); err != nil {
			return explain(l.View(), err)
		}
		if err := converge.SetLeftOff(ctx, l.Cluster, false, l.Record.State().NodesLeftOff()...); err != nil {
			return Outcome{}, err
		}
		return resume(ctx, l, l.Record.State().Stage)
	})
}

// Stop shuts a cluster's workers down and then its masters, and gives each group the whole timeout. Nodes that still run
// are then forced off, and named in the status's warnings. A timeout of zero forces all nodes off at once, with no warning.
func Stop(ctx context.Context, options Options, timeout time.Duration) (ClusterStatus, error) {
	if timeout < 0 {
		return ClusterStatus{}, fault.Invalid("the timeout is %s", timeout).Remedy("give a positive one, such as 5m")
	}
	var status ClusterStatus
	_, err := withLockedCluster(ctx, options, 2*timeout+DefaultTimeout, recovery.Keep, func(ctx context.Context, l *target.Locked) (_ Outcome, err error) {
		if err := recovery.Settle(ctx, l.Cluster, recovery.Keep); err != nil {
			return Outcome{}, err
		}
		if err := readiness.RecordVersion(ctx, l); err != nil {
			return Outcome{}, err
		}
		overdue, err := converge.Stop(ctx, l.Cluster, timeout)
		if err != nil {
			return Outcome{}, err
		}
		// AppArmor keeps running nodes from merging some layers.
		if err := snapshot.MergeLayers(ctx, l.Cluster); err != nil {
			return Outcome{}, err
		}
		status, err = statusAfterStop(ctx, l, overdue)
		return Outcome{}, err
	})
	return status, err
}

// statusAfterStop is a cluster's status, with a warning if some nodes had to be forced off.
func statusAfterStop(ctx context.Context, l *target.Locked, overdue []string) (ClusterStatus, error) {
	status, err := statusOf(ctx, l.View())
	if err == nil && len(overdue) > 0 {
		status.Warnings = append(status.Warnings, describeForcedOff(overdue))
	}
	return status, err
}

// describeForcedOff says why a cut of power matters: CRI-O then checks its storage, and wipes what it cannot repair.
func describeForcedOff(nodes []string) string {
	return "nodes that were forced off may have lost images, including those from `virtshift load`: " + strings.Join(nodes, ", ")
}

// ScaleOptions adjust Scale.
type ScaleOptions struct {
	Workers int
	// Force allows fewer workers than the routers need, removes workers that do not drain,
	// and adds workers that the host has no room for.
	Force bool
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Scale sets a running cluster's number of workers, and waits for the stage
// that its Up asked for. Leaving workers, the last ones, are drained first.
func Scale(ctx context.Context, options Options, scale ScaleOptions) (Outcome, error) {
	return withLockedCluster(ctx, options, scale.Timeout, recovery.Run, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		if err := recovery.Settle(ctx, l.Cluster, recovery.Run); err != nil {
			return explain(l.View(), err)
		}
		plan, err := checkScale(ctx, l, scale)
		if err != nil {
			return Outcome{}, err
		}
		if err := converge.SetWorkers(ctx, l.Cluster, plan, scale.Force); err != nil {
			return Outcome{}, err
		}
		state := l.Record.State()
		if state.Stage == cluster.StageCluster && scale.Workers < state.RouterWorkers() {
			l.Events.Progressf(cluster.StepWarning, "scale", "", "ingress is degraded with %d workers, so the operators are not waited for", scale.Workers)
			return resume(ctx, l, cluster.StageBootstrap)
		}
		outcome, err := resume(ctx, l, state.Stage)
		if err == nil && outcome.Stage == cluster.StageCluster {
			err = extras.AfterScale(ctx, l)
		}
		return outcome, err
	})
}

// checkScale returns the new plan, if it can be carried out.
func checkScale(ctx context.Context, l *target.Locked, scale ScaleOptions) (cluster.Plan, error) {
	next := *l.Record.State()
	report, err := health.Inspect(ctx, l.Libvirt, l.Host, &next)
	if err != nil {
		return cluster.Plan{}, err
	}
	if next.Plan, err = next.Plan.WithWorkers(scale.Workers, next.Config.Worker); err != nil {
		return cluster.Plan{}, err
	}
	next.Plan = l.Record.State().KeepingHardware(next.Plan.WithEach(next.Config.Overrides.Apply))
	if report.Overall == health.Stopped {
		return cluster.Plan{}, fault.Invalid("cluster %s is stopped", next.Plan.Name).Remedy("run `virtshift start` first")
	}
	if err := converge.CheckWorkers(ctx, l.Cluster, next.Plan, scale.Force); err != nil {
		return cluster.Plan{}, err
	}
	return next.Plan, hostcheck.BeforeStart(ctx, l, next.NodesToRun(), scale.Force)
}
