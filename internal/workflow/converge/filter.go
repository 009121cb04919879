package converge

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
)

// EnsureFilter defines the cluster's network filter if the host can apply filters.
// Saved memory names the filter, and does not load without it.
func EnsureFilter(ctx context.Context, c Cluster) error {
	err := defineFilter(ctx, c)
	if errors.Is(err, hypervisor.ErrNoFilters) {
		return nil
	}
	return err
}

// closeConfigPort keeps the host's ordinary accounts from the config servers on some nodes, which must have domains.
// Workers run no such server, and go without the filter, since libvirt attaches filters slowly and one at a time.
//
// Preflight refuses to start nodes on a host that cannot apply filters. If that was overruled, or the nodes run already, this warns.
func closeConfigPort(ctx context.Context, c Cluster, nodes []cluster.Node) error {
	state := c.Record.State()
	servers := state.Plan.WithNodes(nodes).NodesOf(cluster.RoleBootstrap, cluster.RoleMaster)
	if len(servers) == 0 {
		return nil
	}
	filter := clusternet.FilterOf(state.UUID).Name
	err := defineFilter(ctx, c)
	if errors.Is(err, hypervisor.ErrNoFilters) {
		c.Events.Progressf(cluster.StepWarning, "network", "",
			"every account on the host can read the pull secret from port %d: %v\nremedy: run `virtshift preflight --only nwfilter`",
			clusternet.ConfigServerPort, err)
		return parallel.Each(servers, func(node cluster.Node) error { return machine.DetachFilter(ctx, c.Libvirt, state, node, filter) })
	}
	if err != nil {
		return err
	}
	return parallel.Each(servers, func(node cluster.Node) error {
		foreign, err := machine.AttachFilter(ctx, c.Libvirt, state, node, filter)
		if foreign != "" {
			c.Events.Progressf(cluster.StepWarning, "network", node.Name,
				"keeps your network filter %s, so port %d is open to the host unless that filter refers to %s",
				foreign, clusternet.ConfigServerPort, filter)
			return err
		}
		if err != nil || !configServerAnswers(ctx, c, node) {
			return err
		}
		c.Events.Progressf(cluster.StepNote, "network", node.Name,
			"closing port %d again, since the filter's rules were gone", clusternet.ConfigServerPort)
		return machine.ReapplyFilter(ctx, c.Libvirt, state, node, filter)
	})
}

// configServerAnswers reports whether a running node accepts our connection to its config server, which the filter should drop.
// A flush of the firewall deletes the filter's rules while libvirt still lists the filter, and only root can read those rules.
func configServerAnswers(ctx context.Context, c Cluster, node cluster.Node) bool {
	status, err := c.Libvirt.DomainStatus(ctx, c.Record.State().Domain(node.Name))
	if err != nil || status.State != hypervisor.StateRunning {
		return false
	}
	patience := 100 * time.Millisecond
	if c.Host.Remote() {
		patience = 500 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := c.Host.Dial(ctx, "tcp", netip.AddrPortFrom(node.IP, clusternet.ConfigServerPort).String())
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// defineFilter needs the networks to run, since an extra network's bridge gets a new MAC address each time that it starts.
func defineFilter(ctx context.Context, c Cluster) error {
	if err := clusternet.CheckFilterTools(ctx, c.Host); err != nil {
		return err
	}
	state := c.Record.State()
	networks := []hypervisor.Network{state.Network()}
	for _, name := range state.Plan.ExtraNetworks {
		extra, _ := state.ExtraNetwork(name)
		networks = append(networks, extra)
	}
	macs, err := parallel.Map(networks, func(network hypervisor.Network) (string, error) {
		live, err := c.Libvirt.NetworkXML(ctx, network)
		if err != nil {
			return "", err
		}
		if live.MAC == nil {
			return "", fmt.Errorf("libvirt gives no MAC address for the bridge of network %s", network.Name)
		}
		return live.MAC.Address, nil
	})
	if err != nil {
		return err
	}
	// The balancer connects from below port 1024, even where that needs no privilege.
	firstUnprivileged := clusternet.PrivilegedPorts
	if !state.Plan.LoadBalancer {
		firstUnprivileged = clusternet.FirstUnprivilegedPort(ctx, c.Host)
	}
	return c.Libvirt.DefineFilter(ctx, clusternet.FilterDefinition(clusternet.FilterOf(state.UUID), macs, firstUnprivileged))
}

// removeFilter comes after the domains' removal, since libvirt keeps a filter that is in use.
func removeFilter(ctx context.Context, c Cluster) error {
	state := c.Record.State()
	var domains []hypervisor.Domain
	for _, node := range state.MachineNames() {
		domains = append(domains, state.Domain(node))
	}
	filter := clusternet.FilterOf(state.UUID)
	err := c.Libvirt.RemoveFilter(ctx, filter, domains)
	if errors.Is(err, hypervisor.ErrFilterInUse) {
		c.Events.Progressf(cluster.StepWarning, "down", "", "another guest uses the network filter %s, so the filter stays", filter.Name)
		return nil
	}
	return err
}
