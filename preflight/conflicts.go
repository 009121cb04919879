package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/addresses"
)

func (e *exam) subnet(ctx context.Context) Result {
	if err := e.Spec.Overlaps(); err != nil {
		return fail("%v", err).remedy("in install-config.yaml, give each of those networks a range of its own")
	}
	subnet := e.Plan.Network.CIDR
	var overlaps []string
	inv, libvirtErr := e.inventory()
	// A route on our bridge's name is ours, or else a fault for the names check.
	explained := []string{e.Plan.Network.Bridge}
	for _, claim := range inv.subnets {
		if claim.Prefix.Overlaps(subnet) {
			overlaps = append(overlaps, fmt.Sprintf("the libvirt network %s (%s)", claim.Network, claim.Prefix))
			explained = append(explained, claim.Device)
		}
	}
	routes, err := addresses.Routes(ctx, e.Host)
	for _, route := range routes {
		if route.Prefix.Overlaps(subnet) && !slices.Contains(explained, route.Device) {
			overlaps = append(overlaps, strings.TrimSuffix(fmt.Sprintf("the route to %s on %s", route.Prefix, route.Device), " on "))
			explained = append(explained, route.Device)
		}
	}
	switch {
	case len(overlaps) > 0:
		return fail("the machine network %s overlaps %s", subnet, strings.Join(overlaps, " and ")).
			remedy("change networking.machineNetwork in install-config.yaml, or leave it out to get a free subnet")
	case err != nil:
		return unknown(err)
	case libvirtErr != nil:
		return pass("%s overlaps no route; libvirt's stopped networks could not be listed", subnet)
	}
	return pass("%s overlaps nothing", subnet)
}

func (e *exam) names(ctx context.Context) Result {
	inv, err := e.inventory()
	switch {
	case e.Assumed:
		return skip("there is no config to name a cluster")
	case err != nil:
		return skip("libvirt's objects cannot be listed")
	case inv.otherDir != "":
		return fail("a cluster named %s exists already, and came from %s", e.Plan.Name, inv.otherDir).
			remedy("change metadata.name in install-config.yaml, or remove that cluster: virtshift down %s", e.Plan.Name)
	}
	var taken []string
	bridge := e.Plan.Network.Bridge
	bridgeExplained := inv.networkRuns()
	for _, n := range inv.networks {
		if !n.ours && n.name == e.Plan.Network.Name {
			taken = append(taken, "the network "+n.name)
		}
		if !n.ours && n.bridge == bridge {
			taken = append(taken, fmt.Sprintf("the bridge %s of the network %s", bridge, n.name))
			bridgeExplained = true
		}
	}
	if !bridgeExplained && strings.Contains(" "+strings.ReplaceAll(e.text(ctx, "/proc/net/dev"), "\n", " "), " "+bridge+":") {
		taken = append(taken, "the interface "+bridge)
	}
	for _, pool := range inv.foreignPools {
		taken = append(taken, "the pool "+pool)
	}
	for _, d := range inv.domains {
		if !d.ours && slices.ContainsFunc(e.Plan.Nodes, func(node cluster.Node) bool { return e.Plan.DomainName(node) == d.name }) {
			taken = append(taken, "the domain "+d.name)
		}
	}
	if len(taken) > 0 {
		return fail("the cluster needs names that something else has: %s", strings.Join(taken, ", ")).
			remedy("change metadata.name in install-config.yaml, or remove the other object yourself; virtshift touches only its own")
	}
	return pass("no other network, bridge, pool or domain has the cluster's names")
}
