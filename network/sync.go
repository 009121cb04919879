package network

import (
	"context"
	"errors"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// Libvirt lists the libvirt calls that are needed to run a cluster's network.
type Libvirt interface {
	NetworkActive(context.Context, hypervisor.Network) (bool, error)
	NetworkXML(context.Context, hypervisor.Network) (*libvirtxml.Network, error)
	StartNetwork(context.Context, hypervisor.Network) error
	StopNetwork(context.Context, hypervisor.Network) error
	AddLiveEntry(context.Context, hypervisor.Network, hypervisor.NetworkEntry) error
	DeleteLiveEntry(context.Context, hypervisor.Network, hypervisor.NetworkEntry) error
}

// Editor calls change on a network's persistent definition, and stores the definition if change returns true. The caller supplies the
// Editor because the definition also holds virtshift's state of the cluster, which only a record.Writer may store.
type Editor func(ctx context.Context, change func(*libvirtxml.Network) bool) error

// Wanted is the state to which Sync brings a network.
type Wanted struct {
	Network hypervisor.Network
	Edit    Editor
	Plan    cluster.Plan
	// Departed lists the nodes that have been removed from the plan. Sync deletes their entries, except for their DHCP reservations in
	// the running network.
	Departed []cluster.Node
	// Register, if set, is called whenever Sync starts the network. It reports whether libvirt should register the cluster's domain with
	// systemd-resolved.
	Register func() bool
	// HasPeers, if set, is called if the network runs without the dnsmasq option for the names of peers, as it does if an older virtshift
	// started it. If the cluster has peers, Sync restarts the network.
	HasPeers func() bool
}

// Sync makes a defined network run with the plan's DHCP reservations and DNS records. It keeps the entries that users have added for
// other addresses and names. It reports whether it started or restarted the network, in which case running guests have lost their link to
// the bridge.
func Sync(ctx context.Context, libvirt Libvirt, want Wanted) (started bool, err error) {
	if want.Plan.Network.OwnGateway {
		return startBridge(ctx, libvirt, want.Network)
	}
	err = want.Edit(ctx, func(definition *libvirtxml.Network) bool {
		remove, add := reconcile(definition, want.Plan, want.Departed)
		return len(remove)+len(add) > 0
	})
	if err != nil {
		return false, err
	}
	active, err := libvirt.NetworkActive(ctx, want.Network)
	if err != nil {
		return false, err
	}
	if active {
		// Some updates need a restart. In a running network, libvirt 7 refuses to add a host that shares a name, such as api, with
		// another host, and every version refuses to delete one of two hosts with the same address.
		if err := updateLive(ctx, libvirt, want); !errors.Is(err, hypervisor.ErrNotLive) {
			return false, err
		}
		if err := libvirt.StopNetwork(ctx, want.Network); err != nil {
			return false, err
		}
	}
	return true, start(ctx, libvirt, want)
}

// startBridge starts a network that is only a bridge, with no DHCP or DNS from libvirt, unless the network runs already.
func startBridge(ctx context.Context, libvirt Libvirt, network hypervisor.Network) (started bool, err error) {
	active, err := libvirt.NetworkActive(ctx, network)
	if err != nil || active {
		return false, err
	}
	return true, libvirt.StartNetwork(ctx, network)
}

// start starts a network, and has libvirt register its domain with systemd-resolved if want.Register says so. If systemd-resolved refuses
// the domain, libvirt fails to start the network, so start then tries again without registering.
func start(ctx context.Context, libvirt Libvirt, want Wanted) error {
	attempt := func(register string) error {
		err := want.Edit(ctx, func(definition *libvirtxml.Network) bool {
			lacked := lacksPeerNamesOption(definition, want.Plan)
			if lacked {
				definition.DnsmasqOptions.Option = append(definition.DnsmasqOptions.Option, peerNamesOption(want.Plan))
			}
			if definition.Domain == nil || definition.Domain.Register == register {
				return lacked
			}
			definition.Domain.Register = register
			return true
		})
		if err != nil {
			return err
		}
		return libvirt.StartNetwork(ctx, want.Network)
	}
	if want.Register != nil && want.Register() {
		if err := attempt("yes"); err == nil || !strings.Contains(err.Error(), "failed to register name server") {
			return err
		}
	}
	return attempt("")
}

// updateLive changes a running network. Its error matches hypervisor.ErrNotLive if the network must be restarted.
func updateLive(ctx context.Context, libvirt Libvirt, want Wanted) error {
	network := want.Network
	live, err := libvirt.NetworkXML(ctx, network)
	if err != nil {
		return err
	}
	if lacksPeerNamesOption(live, want.Plan) && want.HasPeers != nil && want.HasPeers() {
		return hypervisor.ErrNotLive
	}
	// A live entry cannot be modified, only deleted and added.
	remove, add := reconcile(live, want.Plan, want.Departed)
	for _, entry := range remove {
		// A departed node's reservation stays until the network stops. libvirt takes the network's firewall rules away while it changes a
		// reservation, and on a host with no other NAT rule that resets the nodes' connections, such as the image pulls of an install.
		if reservation, ok := entry.(*libvirtxml.NetworkDHCPHost); ok && !concernsAny(reservation, want.Plan.Nodes) {
			continue
		}
		if host, ok := entry.(*libvirtxml.NetworkDNSHost); ok {
			host.Hostnames = nil // With a shared name such as api, libvirt finds several matches and refuses.
		}
		if err := libvirt.DeleteLiveEntry(ctx, network, entry); err != nil {
			return err
		}
	}
	for _, entry := range add {
		if err := libvirt.AddLiveEntry(ctx, network, entry); err != nil {
			return err
		}
	}
	return nil
}

// concernsAny reports whether a DHCP reservation has the MAC address or an IP address of one of the nodes.
func concernsAny(reservation *libvirtxml.NetworkDHCPHost, nodes []cluster.Node) bool {
	return slices.ContainsFunc(nodes, func(node cluster.Node) bool {
		return reservation.MAC == node.MAC || reservation.IP == node.IP.String() || reservation.IP == node.IPv6.String()
	})
}
