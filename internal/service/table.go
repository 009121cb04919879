package service

import (
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/service/balancer"
)

// A table says where connections go. It is replaced whole.
type table struct {
	// clusters has one at each address of a gateway, and may have several at an exposed one.
	clusters map[netip.AddrPort][]*entry
	pools    map[poolKey]*balancer.Pool
}

// A pool serves one address, so that closing the address ends its connections and no others.
type poolKey struct {
	cluster uuid.UUID
	address netip.AddrPort
}

// next is the table for some clusters. It takes over the pools that stay, and empties the others.
func (t *table) next(entries []entry, log *slog.Logger) *table {
	next := &table{clusters: map[netip.AddrPort][]*entry{}, pools: map[poolKey]*balancer.Pool{}}
	for _, e := range entries {
		for _, address := range e.needs().All() {
			next.clusters[address] = append(next.clusters[address], &e)
			if address.Port() == CachePort {
				continue
			}
			key := poolKey{e.UUID, address}
			check, backends := backendsOf(e.Nodes, address.Port())
			// Nodes come back from a snapshot with connections that neither side can go on with.
			if next.pools[key] = t.pools[key]; next.pools[key] == nil || e.Restoring {
				next.pools[key] = balancer.NewPool(check, log.With("cluster", e.Name))
			}
			next.pools[key].Set(backends)
		}
	}
	for key, pool := range t.pools {
		if next.pools[key] != pool {
			pool.Set(nil)
		}
	}
	return next
}

// backendsOf lists every node for the routes, and leaves it to the check to find the routers.
func backendsOf(nodes []entryNode, port uint16) (check balancer.Check, backends []balancer.Backend) {
	check, without := balancer.RouterCheck, cluster.RoleBootstrap
	switch port {
	case APIPort:
		check, without = balancer.APICheck, cluster.RoleWorker
	case ConfigServerPort:
		check, without = balancer.ConfigServerCheck, cluster.RoleWorker
	}
	for _, node := range nodes {
		if node.Role != without {
			address := netip.AddrPortFrom(node.Address, port)
			backends = append(backends, balancer.Backend{Address: address, Backup: node.Role == cluster.RoleBootstrap})
		}
	}
	return check, backends
}

// atGateway is the cluster with a gateway, if the client is on its subnet. Linux takes
// packets for any of its addresses on any device, so other machines can send to a gateway.
func (t *table) atGateway(address netip.AddrPort, client netip.Addr) *entry {
	for _, e := range t.clusters[address] {
		if network := e.network(); network.Contains(address.Addr()) && network.Contains(client) {
			return e
		}
	}
	return nil
}

// isGuest reports whether a client is known not to be this host, whose accounts may send from any of its addresses.
func isGuest(client netip.Addr) bool {
	own, err := net.InterfaceAddrs()
	return err == nil && !slices.ContainsFunc(own, func(address net.Addr) bool {
		subnet, ok := address.(*net.IPNet)
		return ok && subnet.IP.Equal(client.AsSlice())
	})
}

func (t *table) route(address netip.AddrPort, client netip.Addr, opening io.Reader) *balancer.Pool {
	// The config server hands the pull secret to whoever asks.
	if address.Port() == ConfigServerPort && !isGuest(client) {
		return nil
	}
	if e := t.atGateway(address, client); e != nil {
		return t.pools[poolKey{e.UUID, address}]
	}
	byName := balancer.ServerName
	if address.Port() == HTTPPort {
		byName = balancer.Host
	}
	if e := t.exposed(address, byName(opening)); e != nil {
		return t.pools[poolKey{e.UUID, address}]
	}
	return nil
}

// exposed finds the cluster that has a name at an exposed address. One cluster's domain may lie within another's.
func (t *table) exposed(address netip.AddrPort, name string) (found *entry) {
	for _, e := range t.clusters[address] {
		domain := e.Domain
		has := strings.HasSuffix(name, ".apps."+domain)
		if address.Port() == APIPort {
			has = name == "api."+domain
		}
		if has && e.Exposed == address.Addr() && (found == nil || len(domain) > len(found.Domain)) {
			found = e
		}
	}
	return found
}
