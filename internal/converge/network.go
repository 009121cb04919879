package converge

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/inject"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/network"
)

// clusterNetwork is the resource for a cluster's NAT network and its DNS, the extra networks, and the running nodes' links.
type clusterNetwork struct {
	*handle.Locked
	// verified holds the DNS records that ensure has last verified, so that it can skip the work if they have not changed.
	verified []cluster.Record
}

// EnsureNetwork makes the load balancer and the network follow the plan, and verifies that the network's DNS answers as planned.
func EnsureNetwork(ctx context.Context, c *handle.Locked) error {
	if err := SyncService(ctx, c); err != nil {
		return err
	}
	return (&clusterNetwork{Locked: c}).ensure(ctx)
}

func (n *clusterNetwork) ensure(ctx context.Context) error {
	state := n.State()
	plan := state.Plan
	if slices.Equal(plan.Records, n.verified) {
		return nil
	}
	n.Events.Progressf(cluster.StepWorking, "network", "", "%s on bridge %s", plan.Network.CIDR, plan.Network.Bridge)
	// A fault may restart the network, and so would undo or fail the steps below.
	release, err := inject.Hold(ctx, n.Locked)
	if err != nil {
		return err
	}
	defer release()
	for _, name := range plan.ExtraNetworks {
		extra, bridge := state.ExtraNetwork(name)
		if err := n.Libvirt.DefineNetwork(ctx, network.ExtraDefinition(extra, bridge)); err != nil {
			return err
		}
		if err := n.Libvirt.StartNetwork(ctx, extra); err != nil {
			return err
		}
	}
	started, err := network.Sync(ctx, n.Libvirt, network.Wanted{
		Network: state.Network(), Edit: n.Record.EditNetwork, Plan: plan, Departed: state.PendingRemoval,
		HasPeers: func() bool { return hasPeers(ctx, n.Locked) },
		Register: func() bool {
			version, err := n.Libvirt.Version(ctx)
			return err == nil && registersDomain(ctx, n.Host, version, state)
		},
	})
	if err != nil {
		return err
	}
	if err := inject.ReapplyToNetwork(ctx, n.Locked); err != nil {
		return err
	}
	if plan.Network.OwnGateway {
		if err := n.syncGateway(ctx); err != nil {
			return err
		}
	}
	if state.Booted() {
		if err := n.plugIn(ctx, started); err != nil {
			return err
		}
	}
	// On IPv6, verify DNS only once a node runs. Until a node is attached to the bridge, the bridge's IPv6 address stays tentative, and
	// dnsmasq cannot answer at that address.
	if plan.Network.Gateway().Is6() {
		statuses, err := machine.Statuses(ctx, n.Libvirt, state, plan.Nodes)
		if err != nil || !slices.ContainsFunc(statuses, machine.Status.Started) {
			return err
		}
	}
	err = n.verifyDNS(ctx, state)
	if errors.As(err, new(*network.WrongAnswer)) && !plan.Network.OwnGateway {
		return fault.New("%w\nthe network's dnsmasq does not answer as planned", err).
			Remedy("look at any dnsmasqOptions in install-config.yaml, and run `virtshift preflight --only dnsmasq,firewall`")
	}
	if err != nil {
		return err
	}
	n.verified = plan.Records
	fewer := ""
	if state.Bootstrapped() {
		fewer = ", now without bootstrap's"
	}
	n.Events.Progressf(cluster.StepDone, "network", "", "%s on bridge %s; %d DNS records verified%s", plan.Network.CIDR,
		plan.Network.Bridge, len(plan.Records), fewer)
	return nil
}

// verifyDNS is network.VerifyDNS, but starts the network's dnsmasq again if it has died.
func (n *clusterNetwork) verifyDNS(ctx context.Context, state *record.State) error {
	failure := network.VerifyDNS(ctx, n.Host, state.Plan)
	if !errors.Is(failure, network.ErrSilent) {
		return failure
	}
	revived, err := network.ReviveDNSMasq(ctx, n.Libvirt, n.Host, state.Network(), state.Plan)
	if err != nil || !revived {
		return cmp.Or(err, failure)
	}
	if err := network.VerifyDNS(ctx, n.Host, state.Plan); err != nil {
		return err
	}
	n.Events.Progressf(cluster.StepNote, "network", "", "the network's dnsmasq had died, and runs again")
	return nil
}

// plugIn reconnects the running nodes to their bridge. Restarting a network, whoever does it, leaves its running nodes unplugged. The
// caller must be inside inject.Hold.
func (n *clusterNetwork) plugIn(ctx context.Context, justStarted bool) error {
	state := n.State()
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
		return fault.New("libvirt did not put %s back on bridge %s", record.NodeNames(still), bridge).
			Remedy("run `virtshift stop` and then `virtshift start`")
	}
	n.Events.Progressf(cluster.StepNote, "network", "", "plugged %s into bridge %s again", record.NodeNames(loose), bridge)
	return err
}

// registersDomain reports whether libvirt should tell the host's systemd-resolved to send queries for the cluster's DNS domain to the
// cluster's dnsmasq.
func registersDomain(ctx context.Context, h host.Host, version hypervisor.Version, state *record.State) bool {
	return !state.DomainUnregistered && version.RegistersDomains() && network.UsesResolved(ctx, h)
}

// remove stops the cluster's main network and removes the other networks. It keeps the main network's libvirt definition, because the
// cluster's record is stored in that definition.
func (n *clusterNetwork) remove(ctx context.Context) error {
	state := n.State()
	err := errors.Join(n.Libvirt.StopNetwork(ctx, state.Network()), n.Libvirt.StopNetwork(ctx, machine.SpareNetwork(state)))
	for _, extra := range append(state.ExtraNetworks(state.Plan), state.FaultNetwork()) {
		err = errors.Join(err, n.Libvirt.RemoveNetwork(ctx, extra))
	}
	return err
}
