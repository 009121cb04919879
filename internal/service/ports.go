package service

import (
	"net/netip"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// The ports of a cluster.
const (
	APIPort          = 6443
	ConfigServerPort = 22623
	HTTPPort         = 80
	HTTPSPort        = 443
	// CachePort is where the cache listens on each cluster's gateway.
	CachePort = 5015
)

// BalancerAddresses are where the load balancer of a cluster listens.
func BalancerAddresses(network cluster.Network) (addresses []netip.AddrPort) {
	for _, gateway := range network.Gateways() {
		addresses = append(addresses, at(gateway, APIPort, ConfigServerPort, HTTPPort, HTTPSPort)...)
	}
	return addresses
}

// ExposedAddresses leave out the config server, which hands the pull secret to anybody.
func ExposedAddresses(address netip.Addr) []netip.AddrPort {
	return at(address, APIPort, HTTPPort, HTTPSPort)
}

// CacheAddress is where the nodes behind a gateway pull from.
func CacheAddress(gateway netip.Addr) netip.AddrPort { return netip.AddrPortFrom(gateway, CachePort) }

func at(address netip.Addr, ports ...uint16) (addresses []netip.AddrPort) {
	for _, port := range ports {
		addresses = append(addresses, netip.AddrPortFrom(address, port))
	}
	return addresses
}

// Needs are the addresses at which a cluster wants the service to listen, by purpose.
type Needs struct{ Cache, Balancer, Exposed []netip.AddrPort }

// NeedsOf reads them from a cluster's record.
func NeedsOf(state *record.State) Needs { return entryOf(state).needs() }

func (e entry) needs() (needs Needs) {
	if len(e.Cached) > 0 {
		needs.Cache = []netip.AddrPort{CacheAddress(e.network().Gateway())}
	}
	if e.Balancer {
		needs.Balancer = BalancerAddresses(e.network())
	}
	if e.Exposed.IsValid() {
		needs.Exposed = ExposedAddresses(e.Exposed)
	}
	return needs
}

// All lists every one.
func (n Needs) All() []netip.AddrPort { return slices.Concat(n.Cache, n.Balancer, n.Exposed) }
