package network

import (
	"context"
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/hypervisor"
)

// Sync makes a defined network run with the plan's reservations and records,
// without restarting it. Entries that others added for addresses and names of
// their own stay.
func Sync(ctx context.Context, libvirt *hypervisor.Client, network hypervisor.Network, plan cluster.Plan, departed []cluster.Node) error {
	definition, err := libvirt.NetworkDefinition(ctx, network)
	if err != nil {
		return err
	}
	if remove, add := reconcile(definition, plan, departed); len(remove)+len(add) > 0 {
		if err := libvirt.DefineNetwork(ctx, definition); err != nil {
			return err
		}
	}
	active, err := libvirt.NetworkActive(ctx, network)
	if err != nil {
		return err
	}
	if !active {
		return libvirt.StartNetwork(ctx, network)
	}

	live, err := libvirt.NetworkXML(ctx, network)
	if err != nil {
		return err
	}
	// A live entry cannot be modified, only deleted and added.
	remove, add := reconcile(live, plan, departed)
	for _, entry := range remove {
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

// reconcile edits a network's XML to match the plan, and lists the edits.
func reconcile(network *libvirtxml.Network, plan cluster.Plan, departed []cluster.Node) (remove, add []hypervisor.NetworkEntry) {
	ours := map[string]bool{}
	for _, node := range slices.Concat(plan.Nodes, departed) {
		ours[node.IP.String()], ours[node.MAC] = true, true
	}
	for _, record := range plan.Records {
		ours[record.Name] = true
	}
	ours[ingress(plan)] = true

	want := Definition(plan)
	if network.DNS == nil {
		network.DNS = &libvirtxml.NetworkDNS{}
	}
	if len(network.IPs) == 0 {
		network.IPs = want.IPs
	}
	if network.IPs[0].DHCP == nil {
		network.IPs[0].DHCP = &libvirtxml.NetworkDHCP{}
	}
	var changes edits
	merge(&changes, &network.IPs[0].DHCP.Hosts, want.IPs[0].DHCP.Hosts, func(h libvirtxml.NetworkDHCPHost) (string, bool) {
		return h.MAC + " " + h.IP + " " + h.Name, ours[h.IP] || ours[h.MAC]
	})
	merge(&changes, &network.DNS.Host, want.DNS.Host, func(h libvirtxml.NetworkDNSHost) (string, bool) {
		return fmt.Sprint(h.IP, h.Hostnames), ours[h.IP] ||
			slices.ContainsFunc(h.Hostnames, func(n libvirtxml.NetworkDNSHostHostname) bool { return ours[n.Hostname] })
	})
	merge(&changes, &network.DNS.SRVs, want.DNS.SRVs, func(s libvirtxml.NetworkDNSSRV) (string, bool) {
		return fmt.Sprint(s.Target, s.Port, s.Priority, s.Weight), ours["_"+s.Service+"._"+s.Protocol+"."+s.Domain]
	})
	return changes.remove, changes.add
}

type edits struct{ remove, add []hypervisor.NetworkEntry }

// merge makes our entries in have equal to want. identify gives an entry's
// content, and whether it is ours.
func merge[T any, P interface {
	*T
	hypervisor.NetworkEntry
}](changes *edits, have *[]T, want []T, identify func(T) (content string, ours bool)) {
	missing := map[string]bool{}
	for _, entry := range want {
		content, _ := identify(entry)
		missing[content] = true
	}
	*have = slices.DeleteFunc(*have, func(entry T) bool {
		content, ours := identify(entry)
		stale := ours && !missing[content]
		if stale {
			changes.remove = append(changes.remove, P(&entry))
		} else if ours {
			delete(missing, content)
		}
		return stale
	})
	for _, entry := range want {
		if content, _ := identify(entry); missing[content] {
			changes.add = append(changes.add, P(&entry))
			*have = append(*have, entry)
		}
	}
}
