package preflight

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/internal/hostchange"
	"github.com/virtshift/virtshift/internal/hypervisor"
	"github.com/virtshift/virtshift/internal/nft"
)

// nftablesByDefault is the libvirt that moved its rules to a table of their own.
const nftablesByDefault hypervisor.Version = 10_004_000

// outside stands for any server beyond the host.
var outside = netip.MustParseAddr("198.51.100.1")

// blockage is a chain that drops some of the guests' traffic.
type blockage struct {
	chain nft.Chain
	// tool is what manages the chain: nft, iptables, iptables-legacy or ufw.
	tool string
}

func (e *exam) firewall(ctx context.Context) Result {
	if result, closed := e.firewalldZone(ctx); closed {
		return result
	}
	listing, err := e.output(ctx, "nft", "--json", "list", "ruleset")
	if errors.Is(err, exec.ErrNotFound) && e.usesIptables(ctx, &nft.Ruleset{}) {
		return skip("nft is not installed, so tables other than libvirt's cannot be read")
	}
	if err != nil {
		return e.unreadableRuleset(ctx, err)
	}
	ruleset, err := nft.Parse([]byte(listing))
	if err != nil {
		return unknown(err)
	}
	blockages := e.blockages(ctx, ruleset)
	if len(blockages) == 0 {
		return pass("no chain drops the guests' DHCP, DNS or forwarded traffic")
	}
	var faults []string
	var fixes []hostchange.Change
	for _, b := range blockages {
		what := map[string]string{"input": "DHCP or DNS", "forward": "forwarded traffic"}[b.chain.Hook]
		faults = append(faults, fmt.Sprintf("the chain %s drops the guests' %s", b.chain, what))
		fixes = append(fixes, e.openings(b)...)
	}
	return fail("%s, whatever libvirt's own rules accept", strings.Join(faults, ", and ")).remedy("%s", commandsOf(fixes)).fix(fixes...)
}

func commandsOf(changes []hostchange.Change) string {
	var commands []hostchange.Command
	for _, c := range changes {
		commands = append(commands, c.Do...)
	}
	return hostchange.Sudo(commands...)
}

// unreadableRuleset warns of the two programs that block guests as they come.
func (e *exam) unreadableRuleset(ctx context.Context, err error) Result {
	opened, _ := hostchange.Recorded(ctx, e.Host, func(c hostchange.Change) bool { return c.Check == "firewall" && c.Cluster == e.Plan.Name })
	forward := nft.Chain{Name: "FORWARD", Hook: "forward"}
	var suspect string
	var openings []hostchange.Change
	switch {
	case len(opened) > 0 || e.usesIptables(ctx, &nft.Ruleset{}):
	case field(e.text(ctx, "/etc/ufw/ufw.conf"), "ENABLED", "=") == "yes":
		suspect, openings = "ufw", slices.Concat(e.openings(blockage{nft.Chain{Hook: "input"}, "ufw"}), e.openings(blockage{forward, "ufw"}))
	case e.exists(ctx, "/sys/class/net/docker0"):
		suspect, openings = "Docker", e.openings(blockage{forward, "iptables"})
	}
	switch {
	case suspect != "":
		return warn("%s is on, and under libvirt's nftables backend it blocks guests unless %s was opened; only root can tell", suspect, e.Plan.Network.Bridge).
			remedy("%s", commandsOf(openings)).fix(openings...)
	case strings.Contains(err.Error(), "not permitted"):
		return skip("only root can read the ruleset: sudo virtshift preflight --only firewall")
	}
	return unknown(err)
}

// usesIptables reports whether libvirt puts its rules at the head of iptables' own chains.
func (e *exam) usesIptables(ctx context.Context, ruleset *nft.Ruleset) bool {
	switch configured := field(e.text(ctx, "/etc/libvirt/network.conf"), "firewall_backend", "="); {
	case ruleset.Has(func(c nft.Chain) bool { return c.Table == "libvirt_network" }):
		return false
	case configured != "":
		return configured == "iptables"
	}
	return ruleset.Has(func(c nft.Chain) bool { return isLibvirtChain(c.Name) }) || e.known().version < nftablesByDefault
}

func isLibvirtChain(name string) bool { return strings.HasPrefix(name, "LIBVIRT_") }

func (e *exam) blockages(ctx context.Context, ruleset *nft.Ruleset) []blockage {
	usesIptables := e.usesIptables(ctx, ruleset)
	// Once libvirt's chains are in, a rule put ahead of them counts. Until then, libvirt will go first.
	goesFirst := usesIptables && !ruleset.Has(func(c nft.Chain) bool { return isLibvirtChain(c.Name) })
	var found []blockage
	for _, packet := range e.guestTraffic() {
		for _, chain := range ruleset.Dropping(packet, func(name string) bool { return usesIptables && isLibvirtChain(name) }) {
			b := blockage{chain, "nft"}
			if chain.Family == "ip" && chain.Table == "filter" && chain.Name == strings.ToUpper(chain.Hook) {
				b.tool = "iptables"
				if ruleset.Has(func(c nft.Chain) bool { return c.Name == "ufw-user-input" }) {
					b.tool = "ufw"
				}
			}
			// libvirt puts its bridge in firewalld's libvirt zone, which was examined apart.
			if chain.Table != "firewalld" && chain.Table != "libvirt_network" && (b.tool == "nft" || !goesFirst) && !slices.Contains(found, b) {
				found = append(found, b)
			}
		}
	}
	if !usesIptables && e.legacyForwardDrops(ctx) {
		found = append(found, blockage{nft.Chain{Family: "ip", Table: "filter", Name: "FORWARD", Hook: "forward"}, "iptables-legacy"})
	}
	return found
}

// legacyForwardDrops looks at the tables that nft cannot see, if the kernel has any.
func (e *exam) legacyForwardDrops(ctx context.Context) bool {
	if !strings.Contains(e.text(ctx, "/proc/net/ip_tables_names"), "filter") {
		return false
	}
	rules := e.answer(ctx, "iptables-legacy", "--list-rules")
	return strings.Contains(rules, "-P FORWARD DROP") && !strings.Contains(rules, "-i "+e.Plan.Network.Bridge+" ")
}

// guestTraffic is what a node must get through: DHCP, DNS, and a connection out and back.
func (e *exam) guestTraffic() []nft.Packet {
	bridge, node, uplink := e.Plan.Network.Bridge, e.Plan.Nodes[0].IP, e.uplink()
	const ephemeral = 40000
	return []nft.Packet{
		{Hook: "input", In: bridge, Source: netip.IPv4Unspecified(), Destination: netip.MustParseAddr("255.255.255.255"), Protocol: "udp", State: "new", SourcePort: 68, DestinationPort: 67},
		{Hook: "input", In: bridge, Source: node, Destination: e.Plan.Network.Gateway(), Protocol: "udp", State: "new", SourcePort: ephemeral, DestinationPort: 53},
		{Hook: "forward", In: bridge, Out: uplink, Source: node, Destination: outside, Protocol: "tcp", State: "new", SourcePort: ephemeral, DestinationPort: 443},
		{Hook: "forward", In: uplink, Out: bridge, Source: outside, Destination: node, Protocol: "tcp", State: "established", SourcePort: 443, DestinationPort: ephemeral},
	}
}
