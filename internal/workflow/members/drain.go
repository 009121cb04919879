package members

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
)

const (
	drainTimeout = 10 * time.Minute
	// forcedDrainTimeout is Kubernetes' default grace period for a pod.
	forcedDrainTimeout = 30 * time.Second
)

// Drain cordons workers and waits for their pods to leave. If they do not, it
// uncordons them and fails, unless forced.
func (m Members) Drain(ctx context.Context, state *record.State, workers []cluster.Node, force bool) error {
	client := m.api(state)
	if client == nil {
		return nil
	}
	defer client.Close()
	timeout := drainTimeout
	if force {
		timeout = forcedDrainTimeout
	}
	drainCtx, cancel := context.WithTimeoutCause(ctx, timeout, fault.Mark(fmt.Errorf("gave up after %s", timeout), cluster.ErrNotReady))
	defer cancel()
	err := client.WhilePermitted(drainCtx, kube.ForbiddenGrace, func(ctx context.Context) error {
		return watch.Until(ctx, m.Events, "drain", "see `oc get poddisruptionbudgets -A`, or scale with --force", func() (bool, string) {
			switch remaining, err := m.evict(ctx, state, client, workers); {
			case err != nil:
				return false, err.Error()
			case len(remaining) > 0:
				return false, fmt.Sprintf("%d pods are left: %s", len(remaining), strings.Join(remaining[:min(len(remaining), 3)], ", "))
			}
			return true, "drained " + record.NodeNames(workers)
		})
	})
	if err == nil || force && ctx.Err() == nil {
		return nil
	}
	undoCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), converge.UndoTimeout)
	defer cancel()
	for _, worker := range workers {
		if client.SetSchedulable(undoCtx, state.Plan.Hostname(worker), true) != nil {
			m.Events.Progressf(cluster.StepWarning, "drain", worker.Name, "may be left cordoned; run `oc adm uncordon %s`", state.Plan.Hostname(worker))
		}
	}
	return err
}

// evict cordons every worker before it evicts from any, so that no pod moves to one that is leaving too.
func (m Members) evict(ctx context.Context, state *record.State, client *kube.Client, workers []cluster.Node) (remaining []string, err error) {
	for _, worker := range workers {
		if err := client.SetSchedulable(ctx, state.Plan.Hostname(worker), false); err != nil {
			return nil, err
		}
	}
	statuses, err := machine.Statuses(ctx, m.Libvirt, state, workers)
	if err != nil {
		return nil, err
	}
	// Pods on a node that is off never finish terminating.
	for _, worker := range machine.Where(statuses, machine.Status.Active) {
		pods, err := client.Evict(ctx, state.Plan.Hostname(worker))
		if err != nil {
			return nil, err
		}
		remaining = append(remaining, pods...)
	}
	return remaining, nil
}
