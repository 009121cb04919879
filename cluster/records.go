package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Record is one value of one DNS name, written without trailing dots.
type Record struct {
	// Type is A, AAAA, PTR or SRV.
	Type  string `json:"type"`
	Name  string `json:"name"`
	Value string `json:"value"`
}

// AddressRecord is the A or AAAA record that gives a name an address.
func AddressRecord(name string, address netip.Addr) Record {
	if address.Is6() {
		return Record{"AAAA", name, address.String()}
	}
	return Record{"A", name, address.String()}
}

// IsAddress is true of A and AAAA records.
func (r Record) IsAddress() bool { return r.Type == "A" || r.Type == "AAAA" }

// CacheHost is where the nodes find the image cache. An image's name cannot hold an IPv6 address.
func (p Plan) CacheHost() string {
	if p.Network.CIDR.Addr().Is6() {
		return "image-cache." + p.Domain
	}
	return p.Network.Gateway().String()
}

// AddressesOf is what DNS gives for a service that runs on some nodes.
func (p Plan) AddressesOf(nodes []Node) (addresses []netip.Addr) {
	if p.LoadBalancer {
		return p.Network.Gateways()
	}
	for _, node := range nodes {
		addresses = append(addresses, node.Addresses()...)
	}
	return addresses
}

// APINodes lists the nodes behind api and api-int.
func (p Plan) APINodes() []Node { return p.NodesOf(RoleBootstrap, RoleMaster) }

// OwnsWildcard is false when one of the user's dnsmasq options answers for *.apps.
func (p Plan) OwnsWildcard() bool {
	return !slices.ContainsFunc(p.Network.DNSMasqOptions, func(option DNSMasqOption) bool {
		if !slices.Contains([]string{"address", "server", "cname"}, option.Name) {
			return false
		}
		names := strings.FieldsFunc(option.Value, func(r rune) bool { return r == '/' || r == ',' })
		return slices.ContainsFunc(names, func(name string) bool {
			return strings.EqualFold(strings.Trim(name, "*."), "apps."+p.Domain)
		})
	})
}

func (p Plan) records() []Record {
	records := []Record{}
	addA := func(label string, addresses ...netip.Addr) {
		for _, address := range addresses {
			records = append(records, AddressRecord(label+"."+p.Domain, address))
		}
	}
	for _, node := range p.Nodes {
		for _, address := range node.Addresses() {
			addA(node.Name, address)
			reverse, _ := dns.ReverseAddr(address.String()) // It refuses only what is no address.
			records = append(records, Record{"PTR", strings.TrimSuffix(reverse, "."), p.Hostname(node)})
		}
	}
	addA("api", p.AddressesOf(p.APINodes())...)
	addA("api-int", p.AddressesOf(p.APINodes())...)
	// Releases up to 4.3 find their etcd peers by these records; later ones ignore them.
	for i, master := range p.NodesOf(RoleMaster) {
		addA(fmt.Sprintf("etcd-%d", i), master.IP)
		records = append(records, Record{"SRV", "_etcd-server-ssl._tcp." + p.Domain, fmt.Sprintf("0 10 2380 etcd-%d.%s", i, p.Domain)})
	}
	if p.OwnsWildcard() {
		addA("*.apps", p.AddressesOf(p.WildcardNodes())...)
	}
	if gateway := p.Network.Gateway(); gateway.Is6() {
		records = append(records, AddressRecord(p.CacheHost(), gateway))
	}
	return records
}
