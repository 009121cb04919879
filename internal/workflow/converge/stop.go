package converge

import (
	"context"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Stop shuts a cluster's workers down and then its other nodes. Each group has the whole timeout, after which the nodes that
// still run are forced off. It returns the names of those nodes, unless the timeout is zero, which asks for just that.
func Stop(ctx context.Context, c Cluster, timeout time.Duration) (overdue []string, err error) {
	if timeout > 0 {
		_ = RecordCertificates(ctx, c) // A full disk may refuse the record, and must not keep the nodes running.
	}
	state := c.Record.State()
	// Workers go first, since they need the API to end their pods. A late worker may go on while the masters shut down.
	if err := shutDown(ctx, c, state.Plan.NodesOf(cluster.RoleWorker), time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	nodes := slices.Concat(state.Plan.Nodes, state.PendingRemoval)
	if err := shutDown(ctx, c, nodes, time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	return forceOff(ctx, c, nodes, timeout)
}

// StopNode shuts one node down as Stop does. The record is told first, so that no watcher takes it for a fault.
func StopNode(ctx context.Context, c Cluster, node cluster.Node, timeout time.Duration) (overdue []string, err error) {
	hadRouter := slices.Contains(c.Record.State().Plan.RoutersSeenOn, node.Name)
	if err := SetLeftOff(ctx, c, true, node); err != nil {
		return nil, err
	}
	if hadRouter {
		if err := SyncWildcard(ctx, c); err != nil {
			return nil, err
		}
	}
	if timeout > 0 {
		if err := shutDown(ctx, c, []cluster.Node{node}, time.Now().Add(timeout)); err != nil {
			return nil, err
		}
	}
	return forceOff(ctx, c, []cluster.Node{node}, timeout)
}

// SetLeftOff stores whether nodes are to stay off.
func SetLeftOff(ctx context.Context, c Cluster, off bool, nodes ...cluster.Node) error {
	return c.Record.Update(ctx, func(state *record.State) error {
		state.SetLeftOff(off, nodes...)
		return nil
	})
}

// shutDown asks nodes to power off, and waits for them until the deadline.
func shutDown(ctx context.Context, c Cluster, nodes []cluster.Node, deadline time.Time) error {
	// A guest that is still booting misses the button, so it is pressed again.
	const pressInterval = 5 * time.Second
	return parallel.Each(nodes, func(node cluster.Node) error {
		domain := c.Record.State().Domain(node.Name)
		var pressed time.Time
		return poll.Until(ctx, 200*time.Millisecond, func() (bool, error) {
			status, err := c.Libvirt.DomainStatus(ctx, domain)
			switch {
			case err != nil:
				return false, err
			case !status.Active():
				if !pressed.IsZero() {
					c.Events.Progressf(cluster.StepDone, "stop", node.Name, "shut down")
				}
				return true, nil
			case time.Since(pressed) < pressInterval:
				return time.Now().After(deadline), nil
			case status.State == hypervisor.StatePaused:
				_ = c.Libvirt.RunDomain(ctx, domain) // One that cannot resume is forced off in the end.
			}
			if pressed.IsZero() {
				c.Events.Progressf(cluster.StepWorking, "stop", node.Name, "shutting down")
			}
			pressed = time.Now()
			return false, c.Libvirt.ShutDownDomain(ctx, domain)
		})
	})
}

// forceOff cuts the power of the nodes that still run. If they were given time to shut down, it warns of each and returns their names.
func forceOff(ctx context.Context, c Cluster, nodes []cluster.Node, waited time.Duration) (overdue []string, err error) {
	statuses, err := machine.Statuses(ctx, c.Libvirt, c.Record.State(), nodes)
	if err != nil {
		return nil, err
	}
	running := machine.Where(statuses, machine.Status.Active)
	err = parallel.Each(running, func(node cluster.Node) error {
		if err := c.Libvirt.ForceOffDomain(ctx, c.Record.State().Domain(node.Name)); err != nil {
			return err
		}
		c.Events.Progressf(cluster.StepDone, "stop", node.Name, "forced off")
		return nil
	})
	if err != nil || waited == 0 {
		return nil, err
	}
	for _, node := range running {
		c.Events.Progressf(cluster.StepWarning, "stop", node.Name, "had not shut down after %s, so its power was cut", waited)
		overdue = append(overdue, node.Name)
	}
	return overdue, nil
}
