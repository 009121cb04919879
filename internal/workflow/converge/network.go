package converge

import (
	"context"
	"errors"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host/hostdns"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// network is a cluster's NAT network, with its DNS, the extra networks and the links of its running nodes.
type network struct {
	Cluster
	// proved are the records that ensure has seen answered.
	proved []cluster.Record
}

// EnsureNetwork makes the balancer and the network follow the plan, and proves its records.
func EnsureNetwork(ctx context.Context, c Cluster) error {
	if err := c.Service.Sync(ctx, c.Record.State()); err != nil {
		return err
	}
	return (&network{Cluster: c}).ensure(ctx)
}

func (n *network) ensure(ctx context.Context) error {
	state := n.Record.State()
	plan := state.Plan
	if slices.Equal(plan.Records, n.proved) {
		return nil
	}
	n.Events.Progressf(cluster.StepWorking, "network", "", "%s on bridge %s", plan.Network.CIDR, plan.Network.Bridge)
	for _, name := range plan.ExtraNetworks {
		extra, bridge := state.ExtraNetwork(name)
		if err := n.Libvirt.DefineNetwork(ctx, clusternet.ExtraDefinition(extra, bridge)); err != nil {
			return err
		}
		if err := n.Libvirt.StartNetwork(ctx, extra); err != nil {
			return err
		}
	}
	started, err := clusternet.Sync(ctx, n.Libvirt, clusternet.Wanted{
		Network: state.Network(), Edit: n.Record.EditNetwork, Plan: plan, Departed: state.PendingRemoval,
		Register: func() bool { return n.registersDomain(ctx, state) },
	})
	if err != nil {
		return err
	}
	if state.Booted() {
		if err := n.plugIn(ctx, state, started); err != nil {
			return err
		}
	}
	// An IPv6 address stays tentative until its bridge has a port, so dnsmasq cannot be asked there before a node runs.
	if plan.Network.Gateway().Is6() {
		statuses, err := machine.Statuses(ctx, n.Libvirt, state, plan.Nodes)
		if err != nil || !slices.ContainsFunc(statuses, machine.Status.Started) {
			return err
		}
	}
	if err := n.Prove(ctx, n.Host, plan); errors.As(err, new(*clusternet.WrongAnswer)) {
		return fault.New("%w\nthe network's dnsmasq does not answer as planned", err).
			Remedy("look at any dnsmasqOptions in install-config.yaml, and run `virtshift preflight --only dnsmasq,firewall`")
	} else if err != nil {
		return err
	}
	n.proved = plan.Records
	fewer := ""
	if state.Bootstrapped() {
		fewer = ", now without bootstrap's"
	}
	n.Events.Progressf(cluster.StepDone, "network", "", "%s on bridge %s; %d DNS records proved%s", plan.Network.CIDR, plan.Network.Bridge, len(plan.Records), fewer)
	return nil
}

// plugIn mends the running nodes' links after their network was restarted, by us or by anyone.
func (n *network) plugIn(ctx context.Context, state *record.State, justStarted bool) error {
	statuses, err := machine.Statuses(ctx, n.Libvirt, state, state.Plan.Nodes)
	if err != nil {
		return err
	}
	loose := machine.Where(statuses, machine.Status.Started)
	if !justStarted {
		if loose, err = machine.Unplugged(ctx, n.Libvirt, n.Host, state, loose); err != nil {
			return err
		}
	}
	if err := machine.Reconnect(ctx, n.Libvirt, state, loose); err != nil || len(loose) == 0 {
		return err
	}
	bridge := state.Plan.Network.Bridge
	still, err := machine.Unplugged(ctx, n.Libvirt, n.Host, state, loose)
	if len(still) > 0 {
		return fault.New("libvirt did not put %s back on bridge %s", record.NodeNames(still), bridge).Remedy("run `virtshift stop` and then `virtshift start`")
	}
	n.Events.Progressf(cluster.StepNote, "network", "", "plugged %s into bridge %s again", record.NodeNames(loose), bridge)
	return err
}

// registersDomain reports whether libvirt should route the cluster's domain in the host's resolver.
func (n *network) registersDomain(ctx context.Context, state *record.State) bool {
	if state.DomainUnregistered {
		return false
	}
	version, err := n.Libvirt.Version(ctx)
	return err == nil && version.RegistersDomains() && hostdns.UsesResolved(ctx, n.Host)
}

// remove keeps the network's definition, which holds the record.
func (n *network) remove(ctx context.Context) error {
	state := n.Record.State()
	err := errors.Join(n.Libvirt.StopNetwork(ctx, state.Network()), n.Libvirt.StopNetwork(ctx, machine.SpareNetwork(state)))
	for _, name := range state.Plan.ExtraNetworks {
		extra, _ := state.ExtraNetwork(name)
		err = errors.Join(err, n.Libvirt.RemoveNetwork(ctx, extra))
	}
	return err
}
