package cluster

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	"github.com/virtshift/virtshift/internal/base/arch"
)

// MaxWorkers is the most workers that a cluster may have.
const MaxWorkers = 200

const (
	// maxHostname is the longest name that Kubernetes takes as a node's hostname label.
	maxHostname = 63
	// maxBridgeName is the kernel's limit for interface names.
	maxBridgeName = 15
)

// Plan is everything that up makes: a pure function of a Spec and a subnet.
type Plan struct {
	Name    string  `json:"name"`
	Domain  string  `json:"domain"`
	Network Network `json:"network"`
	// Release is as it was asked for or, once the cluster exists, the version that it is pinned to.
	Release string `json:"release,omitempty"`
	// PeakMemoryMiB is the memory of all nodes, bootstrap included.
	PeakMemoryMiB int64    `json:"peakMemoryMiB"`
	Notes         []string `json:"notes"`
	Nodes         []Node   `json:"nodes"`
	Records       []Record `json:"records"`
	// MastersSchedulable says that routers and workloads may run on masters.
	MastersSchedulable bool `json:"mastersSchedulable"`
	// RoutersOnWorkers says that a lone master leaves the routers to the nodes
	// with the worker role, as it does before 4.11.
	RoutersOnWorkers bool `json:"routersOnWorkers,omitempty"`
	// RoutersSeenOn names the nodes on which a command last saw the default routers. While it is
	// empty, as in a new plan, *.apps names every node where a router can run.
	RoutersSeenOn []string `json:"routersSeenOn,omitempty"`
	// LoadBalancer says that api, api-int and *.apps name the gateway, where the host service passes connections on.
	LoadBalancer bool `json:"loadBalancer,omitempty"`
	// These are the Spec's.
	Architecture  string   `json:"architecture"`
	Firmware      Firmware `json:"firmware"`
	TPM           bool     `json:"tpm,omitempty"`
	ExtraNetworks []string `json:"networks,omitempty"`
}

// NewPlan lays the spec's nodes and records out on an IPv4 subnet or, with IPv6 alone, on its MachineNetwork6.
func NewPlan(spec *Spec, subnet netip.Prefix) (Plan, error) {
	if !subnet.Addr().Is4() && (!subnet.IsValid() || subnet != spec.MachineNetwork6) {
		return Plan{}, Invalidf("the machine network %s is not an IPv4 subnet", subnet)
	}
	network := Network{Name: spec.Name, CIDR: subnet.Masked(), CIDR6: spec.MachineNetwork6, Bridge: bridgeName(spec), DNSMasqOptions: spec.DNSMasqOptions}
	plan := Plan{
		Name:               spec.Name,
		Domain:             spec.Domain(),
		Release:            spec.Release,
		Network:            network,
		Notes:              append([]string{}, spec.Notes...),
		Nodes:              []Node{newNode(spec.Name, network, RoleBootstrap, 0, spec.Bootstrap)},
		MastersSchedulable: spec.MastersSchedulable,
		RoutersOnWorkers:   spec.RoutersOnWorkers,
		LoadBalancer:       spec.LoadBalancer,
		Architecture:       cmp.Or(spec.Architecture, arch.Default),
		Firmware:           cmp.Or(spec.Firmware, FirmwareBIOS),
		TPM:                spec.TPM,
		ExtraNetworks:      spec.ExtraNetworks,
	}
	for i := range spec.Masters {
		plan.Nodes = append(plan.Nodes, newNode(spec.Name, network, RoleMaster, i, spec.Master))
	}
	if !plan.OwnsWildcard() {
		plan.Notes = append(plan.Notes, fmt.Sprintf("your dnsmasq option for apps.%s replaces the *.apps wildcard, so that name will not follow the routers", plan.Domain))
	}
	plan, err := plan.WithWorkers(spec.Workers, spec.Worker)
	if err != nil {
		return Plan{}, err
	}
	return plan.WithEach(spec.Overrides.Apply), nil
}

// WithEach returns the plan with each node changed.
func (p Plan) WithEach(change func(Node) Node) Plan {
	nodes := make([]Node, len(p.Nodes))
	for i, node := range p.Nodes {
		nodes[i] = change(node)
	}
	return p.WithNodes(nodes)
}

// WithWorkers returns the plan with count workers of the given size.
func (p Plan) WithWorkers(count int, size Size) (Plan, error) {
	if count < 0 || count > MaxWorkers {
		return Plan{}, Invalidf("%d workers asked for; choose a number from 0 to %d", count, MaxWorkers)
	}
	nodes := p.NodesOf(RoleBootstrap, RoleMaster)
	for i := range count {
		nodes = append(nodes, newNode(p.Name, p.Network, RoleWorker, i, size))
	}
	for _, node := range nodes {
		// The next address must be inside too: the last one is for broadcast.
		if !p.Network.CIDR.Contains(node.IP.Next()) {
			return Plan{}, Invalidf("the machine network %s is too small: %s would be at %s; set networking.machineNetwork to a /24 or larger", p.Network.CIDR, node.Name, node.IP)
		}
		if name := p.Hostname(node); len(name) > maxHostname {
			return Plan{}, Invalidf("the hostname %s has %d characters and the limit is %d; shorten metadata.name or baseDomain", name, len(name), maxHostname)
		}
	}
	return p.WithNodes(nodes), nil
}

// WithNodes returns the plan for exactly these nodes, with records and peak memory to match.
func (p Plan) WithNodes(nodes []Node) Plan {
	p.Nodes = nodes
	p.PeakMemoryMiB = 0
	for _, node := range nodes {
		p.PeakMemoryMiB += node.MemoryMiB
	}
	p.RoutersSeenOn = p.plannedRouters()
	p.Records = p.records()
	return p
}

// NodesOf lists the nodes that have one of the roles.
func (p Plan) NodesOf(roles ...Role) []Node {
	return slices.DeleteFunc(slices.Clone(p.Nodes), func(n Node) bool { return !slices.Contains(roles, n.Role) })
}

// Node finds a node by its short name or its hostname.
func (p Plan) Node(name string) (Node, bool) {
	for _, node := range p.Nodes {
		if name == node.Name || name == p.Hostname(node) {
			return node, true
		}
	}
	return Node{}, false
}

// Hostname is the node's full DNS name, and its name in Kubernetes.
func (p Plan) Hostname(node Node) string { return node.Name + "." + p.Domain }

// DomainName is the name of the node's libvirt domain.
func (p Plan) DomainName(node Node) string { return p.Name + "-" + node.Name }

// DeferredPeakMemoryMiB is the peak when workers start only after bootstrap is gone.
func (p Plan) DeferredPeakMemoryMiB() int64 {
	return max(p.WithNodes(p.NodesOf(RoleBootstrap, RoleMaster)).PeakMemoryMiB,
		p.WithNodes(p.NodesOf(RoleMaster, RoleWorker)).PeakMemoryMiB)
}

func bridgeName(spec *Spec) string {
	if spec.Bridge != "" {
		return spec.Bridge
	}
	name := "vs-" + spec.Name
	if len(name) <= maxBridgeName {
		return name
	}
	sum := sha256.Sum256([]byte(spec.Name))
	return fmt.Sprintf("%s-%x", name[:maxBridgeName-7], sum[:3])
}
