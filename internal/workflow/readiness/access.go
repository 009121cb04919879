package readiness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/health"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

var errPlanChanged = errors.New("the cluster has been scaled")

// lockHolder is the access of the command that changes the cluster, so nothing changes behind its back.
type lockHolder struct{ cluster converge.Cluster }

func (lockHolder) awaitStarted(context.Context) error { return nil }

func (h lockHolder) state(context.Context) (*record.State, error) {
	return h.cluster.Record.State(), nil
}

func (h lockHolder) change(_ context.Context, work func(converge.Cluster) error) error {
	return work(h.cluster)
}

func (lockHolder) untilPlanChanges(ctx context.Context, _ *record.State) (context.Context, context.CancelFunc) {
	return context.WithCancel(ctx)
}

// bystander is the access of `wait`.
type bystander struct {
	cluster *target.Cluster
	events  cluster.Sink
}

func (b bystander) state(ctx context.Context) (*record.State, error) {
	return record.NewReader(b.cluster.Libvirt, b.cluster.State).Load(ctx)
}

func (b bystander) change(ctx context.Context, work func(converge.Cluster) error) error {
	return b.cluster.WhileLocked(ctx, b.events, work)
}

func (b bystander) untilPlanChanges(ctx context.Context, before *record.State) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_ = poll.Until(ctx, 2*time.Second, func() (bool, error) {
			if state, err := b.state(ctx); err == nil && (!slices.Equal(state.NodesLeftOff(), before.NodesLeftOff()) ||
				!slices.Equal(state.Plan.NodesOf(cluster.RoleWorker), before.Plan.NodesOf(cluster.RoleWorker))) {
				cancel(errPlanChanged)
			}
			return false, nil
		})
	}()
	return ctx, func() { cancel(nil) }
}

// awaitStarted waits for another command to get the nodes running. With no such command, waiting is pointless.
func (b bystander) awaitStarted(ctx context.Context) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	return watch.Until(ctx, b.events, "domains", "run `virtshift status`; `virtshift up` starts what is not running", func() (bool, string) {
		err := b.checkStarted(ctx)
		if errors.Is(err, record.ErrNoCluster) || errors.Is(err, cluster.ErrNotReady) || hypervisor.Unreachable(err) {
			giveUp(err)
		}
		if err != nil {
			return false, err.Error()
		}
		return true, "every domain runs, and DNS is proved"
	})
}

func (b bystander) checkStarted(ctx context.Context) error {
	c := b.cluster
	state, err := b.state(ctx)
	if err != nil {
		return err
	}
	report, err := health.Inspect(ctx, c.Libvirt, c.Host, state)
	if err != nil {
		return err
	}
	if report.Overall == health.Stopped || report.Overall == health.Partial {
		if err := b.change(ctx, func(converge.Cluster) error { return nil }); !errors.Is(err, host.ErrLocked) {
			return fault.Mark(fmt.Errorf("cluster %s is %s, and no command is starting it", state.Plan.Name, report.Overall), cluster.ErrNotReady)
		}
	}
	for _, n := range report.Nodes {
		if n.State != hypervisor.StateRunning {
			return fmt.Errorf("%s is %s", n.Name, n.State)
		}
	}
	if len(report.Unplugged) > 0 {
		return fmt.Errorf("%s is unplugged", report.Unplugged[0].Name)
	}
	if !c.State.Booted() {
		c.State, c.Files = state, project.FilesOf(state, c.Files.Dir) // An up beside us has made the assets since we looked.
	}
	err = clusternet.Probe(ctx, c.Host, state.Plan)
	if !wildcardLagsRecord(state, err) {
		return err
	}
	return b.change(ctx, func(c converge.Cluster) error { return converge.SyncWildcard(ctx, c) })
}
