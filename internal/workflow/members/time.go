package members

import (
	"context"
	"errors"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/guest/nodecerts"
	"github.com/virtshift/virtshift/internal/guest/nodessh"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/health"
)

// CatchUp implements converge.Members: it sets the clocks of nodes that have
// been paused, and restarts the kubelets that would miss a renewal because of that.
func (m Members) CatchUp(ctx context.Context, state *record.State, nodes []cluster.Node) (longest time.Duration) {
	m.Events.Progressf(cluster.StepWorking, "resume", "", "bringing the nodes' clocks to the present")
	defer m.Events.Progressf(cluster.StepDone, "resume", "", "the nodes have resumed")
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	pauses, _ := parallel.Map(nodes, func(node cluster.Node) (time.Duration, error) {
		warn := func(step, message string, err error) {
			if !errors.Is(ctx.Err(), context.Canceled) {
				m.Events.Progressf(cluster.StepWarning, step, node.Name, "%s: %v", message, err)
			}
		}
		var pause time.Duration
		client, err := nodessh.Dial(ctx, m.Host, node, m.Files.SSHKey())
		if err == nil {
			defer func() { _ = client.Close() }()
			pause, err = nodessh.StepClock(ctx, client)
		}
		if err != nil {
			warn("clock", "its clock is behind by the time that it was paused, and could not be set", err)
		} else if expiry := health.Expiry(state); !expiry.IsZero() && nodecerts.PauseMayMatter(pause, expiry) {
			if restarted, err := nodecerts.AfterPause(ctx, client, pause); err != nil {
				warn("certificates", "its kubelet will be late in renewing them, and could not be restarted", err)
			} else if restarted {
				m.Events.Progressf(cluster.StepNote, "certificates", node.Name, "restarted its kubelet, whose timer for renewing them stood still for %s", pause)
			}
		}
		return pause, nil
	})
	for _, pause := range pauses {
		longest = max(longest, pause)
	}
	return longest
}

// CertificatesExpire implements converge.Members.
func (m Members) CertificatesExpire(ctx context.Context, state *record.State) time.Time {
	if !state.Bootstrapped() || state.AssetsExpire.IsZero() {
		return time.Time{}
	}
	statuses, err := machine.Statuses(ctx, m.Libvirt, state, state.Plan.Nodes)
	if err != nil || len(machine.Where(statuses, machine.Status.Active)) < len(statuses) {
		return time.Time{}
	}
	m.Events.Progressf(cluster.StepWorking, "expiry", "", "asking the nodes when their certificates expire")
	defer m.Events.Progressf(cluster.StepDone, "expiry", "", "asked the nodes when their certificates expire")
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	expiry, _ := nodecerts.Cluster{Host: m.Host, Plan: state.Plan, SSHKey: m.Files.SSHKey()}.Expiry(ctx, true)
	return expiry
}
