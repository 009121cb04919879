package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/machine"
	"github.com/virtshift/virtshift/internal/parallel"
	"github.com/virtshift/virtshift/network"
)

// ensureNetwork makes the network run with the plan's records, and proves them.
func (s *session) ensureNetwork(ctx context.Context) error {
	plan := s.rec.Plan
	s.events.Progressf(cluster.StepWorking, "network", "", "%s on bridge %s", plan.Network.CIDR, plan.Network.Bridge)
	wasActive, err := s.libvirt.NetworkActive(ctx, s.rec.Network())
	if err != nil {
		return err
	}
	s.defining.Lock()
	err = network.Sync(ctx, s.libvirt, s.rec.Network(), plan, s.rec.Departing)
	s.defining.Unlock()
	if err != nil {
		return err
	}
	if err := s.reconnectNodes(ctx, wasActive); err != nil {
		return err
	}
	if err := network.Prove(ctx, s.host, plan); err != nil {
		if _, wrong := errors.AsType[*network.WrongAnswer](err); wrong {
			return fmt.Errorf("%w\nthe network's dnsmasq does not answer as planned; look at any dnsmasqOptions in install-config.yaml, and run `virtshift preflight --only dnsmasq,firewall`", err)
		}
		return err
	}
	s.events.Progressf(cluster.StepDone, "network", "", "%s on bridge %s; %d DNS records proved", plan.Network.CIDR, plan.Network.Bridge, len(plan.Records))
	return nil
}

// followRouters points *.apps where the assets put the routers. The release and
// the user's manifests both have a say in that, and the plan is older than the assets.
func (s *session) followRouters(ctx context.Context) error {
	plan, planned := s.rec.Plan, s.rec.Plan.RouterNodes()
	plan.RoutersOnWorkers = len(plan.NodesOf(cluster.RoleMaster)) == 1 && s.assets.RoutersOnWorkers()
	if schedulable, known := s.assets.MastersSchedulable(); known {
		plan.MastersSchedulable = schedulable
	}
	s.rec.Plan = plan.WithNodes(plan.Nodes)
	if slices.Equal(plan.RouterNodes(), planned) || !plan.OwnsWildcard() {
		return nil
	}
	s.events.Progressf(cluster.StepNote, "network", "", "the installer's manifests put the routers on %s, so *.apps leads there", nodeNames(plan.RouterNodes()))
	return s.ensureNetwork(ctx)
}

// reconnectNodes mends the running nodes' links after their network was restarted, by us or by anyone.
func (s *session) reconnectNodes(ctx context.Context, networkWasActive bool) error {
	if !s.rec.Booted() {
		return nil
	}
	statuses, err := s.statuses(ctx, s.rec.Plan.Nodes)
	if err != nil {
		return err
	}
	running := slices.DeleteFunc(statuses, func(n nodeStatus) bool { return !n.Active() })
	ports, err := s.host.ReadDir(ctx, "/sys/class/net/"+s.rec.Plan.Network.Bridge+"/brif")
	if networkWasActive && (err != nil || len(ports) >= len(running)) {
		return nil
	}
	return parallel.Each(running, func(n nodeStatus) error { return machine.Reconnect(ctx, s.libvirt, s.rec, n.node) })
}
