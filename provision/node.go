package provision

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/workflow/access"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/health"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// NodeOptions adjust StopNode, StartNode and RebootNode.
type NodeOptions struct {
	// Force cuts the node's power in place of asking it to shut down. For
	// StartNode, it goes ahead even if the host lacks the memory.
	Force bool
	// Stage is where a start returns. Empty means the one that Up asked for.
	Stage cluster.Stage
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

func (o NodeOptions) shutdownTimeout() time.Duration {
	if o.Force {
		return 0
	}
	return min(DefaultStopTimeout, cmp.Or(o.Timeout, DefaultTimeout)/2)
}

// StopNode shuts one node down without draining it. The node stays off, and is
// no fault, until StartNode, Start or a restore.
func StopNode(ctx context.Context, options Options, name string, stop NodeOptions) (status ClusterStatus, err error) {
	_, err = withLockedNode(ctx, options, name, stop, func(ctx context.Context, l *target.Locked, node cluster.Node) (_ Outcome, err error) {
		if err := readiness.RecordVersion(ctx, l); err != nil {
			return Outcome{}, err
		}
		overdue, err := converge.StopNode(ctx, l.Cluster, node, stop.shutdownTimeout())
		if err != nil {
			return Outcome{}, err
		}
		status, err = statusAfterStop(ctx, l, overdue)
		return Outcome{}, err
	})
	return status, err
}

// StartNode runs one node of a running cluster again, and waits for the cluster.
func StartNode(ctx context.Context, options Options, name string, start NodeOptions) (Outcome, error) {
	return withLockedNode(ctx, options, name, start, func(ctx context.Context, l *target.Locked, node cluster.Node) (Outcome, error) {
		if err := checkClusterRuns(ctx, l); err != nil {
			return Outcome{}, err
		}
		nodes, err := nodesAfterStartOf(ctx, l, node)
		if err != nil {
			return Outcome{}, err
		}
		if err := hostcheck.BeforeStart(ctx, l, nodes, start.Force); err != nil {
			return Outcome{}, err
		}
		return startNode(ctx, l, node, start.Stage)
	})
}

// RebootNode is StopNode and then StartNode. It leaves the node running if the node could not start again.
func RebootNode(ctx context.Context, options Options, name string, reboot NodeOptions) (Outcome, error) {
	return withLockedNode(ctx, options, name, reboot, func(ctx context.Context, l *target.Locked, node cluster.Node) (Outcome, error) {
		if err := checkReboot(ctx, l, node); err != nil {
			return Outcome{}, err
		}
		if _, err := converge.StopNode(ctx, l.Cluster, node, reboot.shutdownTimeout()); err != nil {
			return Outcome{}, err
		}
		return startNode(ctx, l, node, reboot.Stage)
	})
}

func withLockedNode(ctx context.Context, options Options, name string, wanted NodeOptions, work func(context.Context, *target.Locked, cluster.Node) (Outcome, error)) (Outcome, error) {
	if _, err := cluster.ParseStage(string(cmp.Or(wanted.Stage, cluster.StageCluster))); err != nil {
		return Outcome{}, err
	}
	return withLockedCluster(ctx, options, wanted.Timeout, recovery.Run, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		if err := recovery.Settle(ctx, l.Cluster, recovery.Run); err != nil {
			return explain(l.View(), err)
		}
		node, err := access.FindNode(l.View(), name)
		if err != nil {
			return Outcome{}, err
		}
		if !l.Record.State().Machines[node.Name].Booted {
			return Outcome{}, fault.Invalid("%s has not been made yet", node.Name).Remedy("run `virtshift up`")
		}
		return work(ctx, l, node.Node)
	})
}

func checkClusterRuns(ctx context.Context, l *target.Locked) error {
	report, err := health.Inspect(ctx, l.Libvirt, l.Host, l.Record.State())
	if err != nil {
		return err
	}
	if report.Overall == health.Stopped && len(report.Nodes) > 0 && len(l.Record.State().Plan.Nodes) > 1 {
		return fault.Invalid("cluster %s is stopped", l.Record.State().Plan.Name).Remedy("run `virtshift start`, which starts every node")
	}
	return nil
}

// nodesAfterStartOf includes any node that is off by accident, since starting one node brings those back too.
func nodesAfterStartOf(ctx context.Context, l *target.Locked, node cluster.Node) ([]cluster.Node, error) {
	return hostcheck.NodesAfterStart(ctx, l, append(l.Record.State().NodesToRun(), node))
}

// checkReboot verifies that a node can boot, with any resize, beside the other nodes.
func checkReboot(ctx context.Context, l *target.Locked, node cluster.Node) error {
	if err := checkClusterRuns(ctx, l); err != nil {
		return err
	}
	nodes, err := nodesAfterStartOf(ctx, l, node)
	if err != nil {
		return err
	}
	nodes = slices.DeleteFunc(nodes, func(other cluster.Node) bool { return other.Name == node.Name })
	return hostcheck.BeforeRestart(ctx, l, append(nodes, l.Record.State().AtNextBoot(node)...), []cluster.Node{node}, false)
}

func startNode(ctx context.Context, l *target.Locked, node cluster.Node, stage cluster.Stage) (Outcome, error) {
	if err := converge.SetLeftOff(ctx, l.Cluster, false, node); err != nil {
		return Outcome{}, err
	}
	state := l.Record.State()
	if stage = cmp.Or(stage, state.Stage); stage.AtLeast(cluster.StageBootstrap) && !state.HasQuorum() {
		l.Events.Progressf(cluster.StepWarning, "api", "", "the API is not waited for, since too few masters run for etcd's quorum")
		stage = cluster.StageSSH
	}
	return resume(ctx, l, stage)
}
