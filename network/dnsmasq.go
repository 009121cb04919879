package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// ReviveDNSMasq has libvirt start the dnsmasq of a running network if that dnsmasq has died, and reports whether it had. libvirt does not
// notice the death by itself, but starts a missing dnsmasq when it is asked to reload it.
func ReviveDNSMasq(
	ctx context.Context, libvirt *hypervisor.Client, h host.Host, network hypervisor.Network, plan cluster.Plan,
) (revived bool, err error) {
	if plan.Network.OwnGateway || dnsmasqRuns(ctx, h, plan) {
		return false, nil
	}
	live, err := libvirt.NetworkXML(ctx, network)
	if err != nil {
		return false, err
	}
	return true, reloadDNSMasq(ctx, libvirt, network, live, plan)
}

// DNSListeners is the set of UDP sockets that listen on port 53 of a host, as ss prints them.
type DNSListeners struct {
	sockets string
	// known is false if ss could not be run.
	known bool
}

// ListDNSListeners returns the host's UDP sockets that listen on port 53. The dnsmasq of each running network has such a socket, so a
// single call serves to check every cluster.
func ListDNSListeners(ctx context.Context, h host.Host) DNSListeners {
	output, err := h.Run(ctx, host.Command{Args: []string{"ss", "-Hlnu", "sport", "=", ":53"}, Repeatable: true})
	return DNSListeners{sockets: string(output), known: err == nil}
}

// DNSMasqHasDied reports whether the dnsmasq of a running network has died: no socket listens on port 53 of the network's gateway, and the
// process in libvirt's PID file is gone. It reports false if the sockets could not be read, or if the cluster has its own gateway and so
// uses no dnsmasq.
func (l DNSListeners) DNSMasqHasDied(ctx context.Context, h host.Host, plan cluster.Plan) bool {
	listens := slices.Contains(strings.Fields(l.sockets), netip.AddrPortFrom(plan.Network.Gateway(), 53).String())
	return l.known && !plan.Network.OwnGateway && !listens && !dnsmasqRuns(ctx, h, plan)
}

func dnsmasqRuns(ctx context.Context, h host.Host, plan cluster.Plan) bool {
	pid := strings.TrimSpace(host.Text(ctx, h, "/run/libvirt/network/"+plan.Instance()+".pid"))
	return host.Text(ctx, h, "/proc/"+pid+"/comm") == "dnsmasq\n"
}

// reloadDNSMasq makes a network's dnsmasq read its files again. live is the XML of the running network.
func reloadDNSMasq(
	ctx context.Context, libvirt *hypervisor.Client, network hypervisor.Network, live *libvirtxml.Network, plan cluster.Plan,
) error {
	reservation := steadyReservation(live, plan)
	if reservation == nil {
		return fmt.Errorf("the network of %s has lost its DHCP reservations, which `virtshift start %[1]s` puts back", plan.Instance())
	}
	return libvirt.ReloadDNSMasq(ctx, network, reservation)
}

// steadyReservation returns a reservation of the network's first subnet, or nil. It comes from the running network and not from the plan,
// so that writing it back undoes no change that the cluster's owner has made. A master's reservation is preferred, because no other command
// removes it meanwhile.
func steadyReservation(live *libvirtxml.Network, plan cluster.Plan) *libvirtxml.NetworkDHCPHost {
	if len(live.IPs) == 0 || live.IPs[0].DHCP == nil || len(live.IPs[0].DHCP.Hosts) == 0 {
		return nil
	}
	master := subnets(plan.WithNodes(plan.NodesOf(cluster.RoleMaster)))[0].DHCP.Hosts[0]
	all := live.IPs[0].DHCP.Hosts
	return &all[max(slices.IndexFunc(all, func(reservation libvirtxml.NetworkDHCPHost) bool { return reservation.IP == master.IP }), 0)]
}
