package machine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Unplugged returns the running nodes that have a NIC which is not on its bridge, or whose machine network link is down although
// no deliberate fault has unplugged it.
// It reads the bridges' ports on the host, because stopping a network deletes its bridge but leaves the domains' XML unchanged. If
// only libvirt's TCP port is reachable, the ports cannot be read, and Unplugged returns no nodes.
func Unplugged(ctx context.Context, libvirt Libvirt, h host.Host, rec *record.State, running []cluster.Node) ([]cluster.Node, error) {
	return UnpluggedGiven(ctx, libvirt, h, rec, running, nil)
}

// UnpluggedGiven returns the running nodes that are cut off from their network, as Unplugged does. It first looks for the nodes' ports in
// the result of knownPorts, so that a caller with many clusters can share one call of AllPorts between them. It reads the cluster's bridges
// on the host only if a node seems to be unplugged, or if knownPorts is nil.
func UnpluggedGiven(
	ctx context.Context, libvirt Libvirt, h host.Host, rec *record.State, running []cluster.Node, knownPorts func() BridgePorts,
) ([]cluster.Node, error) {
	if len(running) == 0 {
		return nil, nil
	}
	earlyPorts := parallel.Start(func() (BridgePorts, error) {
		if knownPorts != nil {
			return knownPorts(), nil
		}
		return readPorts(ctx, h, rec, running)
	})
	domains, err := parallel.Map(running, func(node cluster.Node) (*libvirtxml.Domain, error) {
		domain, err := libvirt.DomainXML(ctx, rec.Domain(node.Name))
		if errors.Is(err, hypervisor.ErrNotFound) {
			return &libvirtxml.Domain{}, nil
		}
		return domain, err
	})
	ports, portsErr := earlyPorts()
	if err := cmp.Or(err, portsErr); err != nil {
		return nil, fault.Ignore(err, errors.ErrUnsupported)
	}
	if len(ports.unplugged(rec, running, domains)) == 0 {
		return nil, nil
	}
	// A starting node gets its port before its XML names the port, so only ports that are read after the XML prove a node unplugged.
	if ports, err = readPorts(ctx, h, rec, running); err != nil {
		return nil, fault.Ignore(err, errors.ErrUnsupported)
	}
	return ports.unplugged(rec, running, domains), nil
}

// BridgePorts maps the name of a bridge to the names of its ports.
type BridgePorts map[string][]string

// AllPorts returns the network interfaces that are attached to each bridge on the host. It runs a single `ip` command, because every
// command costs round trips to a remote host. If `ip` fails, the result is empty.
func AllPorts(ctx context.Context, h host.Host) BridgePorts {
	output, _ := h.Run(ctx, host.Command{Args: []string{"ip", "-json", "link", "show", "type", "bridge_slave"}, Repeatable: true})
	var links []struct {
		Name   string `json:"ifname"`
		Bridge string `json:"master"`
	}
	_ = json.Unmarshal(output, &links)
	ports := BridgePorts{}
	for _, link := range links {
		ports[link.Bridge] = append(ports[link.Bridge], link.Name)
	}
	return ports
}

// readPorts lists the ports of the nodes' bridges. A bridge that does not exist has no ports.
func readPorts(ctx context.Context, h host.Host, rec *record.State, nodes []cluster.Node) (BridgePorts, error) {
	ports := BridgePorts{}
	for _, node := range nodes {
		for _, link := range linksOf(rec, node) {
			if _, read := ports[link.Bridge]; read {
				continue
			}
			names, err := h.ReadDir(ctx, "/sys/class/net/"+link.Bridge+"/brif")
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			ports[link.Bridge] = names
		}
	}
	return ports, nil
}

// unplugged picks the unplugged nodes. domains has the live XML of each of the nodes.
func (p BridgePorts) unplugged(rec *record.State, nodes []cluster.Node, domains []*libvirtxml.Domain) (unplugged []cluster.Node) {
	for i, node := range nodes {
		for n, link := range linksOf(rec, node) {
			// An extra NIC may be down or detached, because users do that to test a bond.
			nic := findInterface(domains[i], link.MAC)
			offBridge := nic != nil && nic.Target != nil && !slices.Contains(p[link.Bridge], nic.Target.Dev)
			cableOut := nic == nil || IsDown(nic) && !unpluggedOnPurpose(rec, node)
			if stopped := domains[i].ID == nil; !stopped && (offBridge || n == 0 && cableOut) {
				unplugged = append(unplugged, node)
				break
			}
		}
	}
	return unplugged
}

func findInterface(domain *libvirtxml.Domain, mac string) *libvirtxml.DomainInterface {
	if domain.Devices != nil {
		for i, nic := range domain.Devices.Interfaces {
			if nic.MAC != nil && nic.MAC.Address == mac {
				return &domain.Devices.Interfaces[i]
			}
		}
	}
	return nil
}

// Interfaces returns those interfaces in a node's domain that the record gives the node.
func Interfaces(rec *record.State, node cluster.Node, domain *libvirtxml.Domain) []*libvirtxml.DomainInterface {
	return changeInterfaces(domain, linksOf(rec, node), func(*libvirtxml.DomainInterface) bool { return true })
}

func unpluggedOnPurpose(rec *record.State, node cluster.Node) bool {
	return rec.Impairment(node.Name).Has(cluster.FaultUnplug)
}

// IsDown reports whether an interface's cable is pulled.
func IsDown(nic *libvirtxml.DomainInterface) bool { return nic.Link != nil && nic.Link.State == "down" }

// SpareNetwork names a transient network with no address. The network exists only while Reconnect or WhileParked runs, or if either has
// been killed.
func SpareNetwork(rec *record.State) hypervisor.Network {
	return hypervisor.Network{Name: fmt.Sprintf("virtshift-%.8s-spare", rec.UUID), UUID: uuid.NewSHA1(rec.UUID, []byte("spare network"))}
}

// Reconnect plugs running nodes into their networks' bridges again. It moves each NIC to SpareNetwork and back, because libvirt 11
// plugs a NIC in again only if the name of its bridge changes.
func Reconnect(ctx context.Context, libvirt Libvirt, rec *record.State, nodes []cluster.Node) error {
	spare := SpareNetwork(rec)
	if len(nodes) > 0 {
		if err := libvirt.StartTransientNetwork(ctx, spare, record.SpareBridge(rec.UUID)); err != nil {
			return err
		}
	}
	err := parallel.Each(nodes, func(node cluster.Node) error {
		domain := rec.Domain(node.Name)
		live, err := libvirt.DomainXML(ctx, domain)
		if err != nil {
			return err
		}
		nic := findInterface(live, node.MAC)
		if nic == nil {
			return fault.New("%s has lost its network interface", node.Name).
				Remedy("put it back with `virsh attach-interface %s network %s --mac %s --model virtio --persistent`",
					domain.Name, rec.Instance(), node.MAC)
		}
		if IsDown(nic) && !unpluggedOnPurpose(rec, node) {
			nic.Link.State = "up"
		}
		for _, link := range linksOf(rec, node) {
			nic := findInterface(live, link.MAC)
			if nic == nil {
				continue
			}
			for _, network := range []string{spare.Name, link.Network} {
				nic.Source = networkSource(network)
				if err := libvirt.UpdateLiveInterface(ctx, domain, nic); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return errors.Join(err, libvirt.StopNetwork(ctx, spare))
}
