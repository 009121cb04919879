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
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/service/balancer"
)

// A table says where connections go. A sync replaces it whole.
type table struct {
	// clusters has one at each address of a gateway, and may have several at an exposed one.
	clusters map[netip.AddrPort][]*record.State
	pools    map[poolKey]*balancer.Pool
}

// A pool serves one address, so that closing the address ends its connections and no others.
type poolKey struct {
	cluster uuid.UUID
	address netip.AddrPort
}

// next is the table for some records. It takes over the pools that stay, and empties the others.
func (t *table) next(states []*record.State, log *slog.Logger) *table {
	next := &table{clusters: map[netip.AddrPort][]*record.State{}, pools: map[poolKey]*balancer.Pool{}}
	for _, state := range states {
		for _, address := range NeedsOf(state).All() {
			next.clusters[address] = append(next.clusters[address], state)
			if address.Port() == CachePort {
				continue
			}
			key := poolKey{state.UUID, address}
			check, backends := backendsOf(state.Plan, address.Port())
			// Nodes come back from a snapshot with connections that neither side can go on with.
			if next.pools[key] = t.pools[key]; next.pools[key] == nil || state.Restoring != "" {
				next.pools[key] = balancer.NewPool(check, log.With("cluster", state.Plan.Name))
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
func backendsOf(plan cluster.Plan, port uint16) (check balancer.Check, backends []balancer.Backend) {
	check, nodes := balancer.RouterCheck, plan.NodesOf(cluster.RoleMaster, cluster.RoleWorker)
	switch port {
	case APIPort:
		check, nodes = balancer.APICheck, plan.APINodes()
	case ConfigServerPort:
		check, nodes = balancer.ConfigServerCheck, plan.APINodes()
	}
	for _, node := range nodes {
		backends = append(backends, balancer.Backend{Address: netip.AddrPortFrom(node.IP, port), Backup: node.Role == cluster.RoleBootstrap})
	}
	return check, backends
}

// atGateway is the cluster with a gateway, if the client is on its subnet. Linux takes
// packets for any of its addresses on any device, so other machines can send to a gateway.
func (t *table) atGateway(address netip.AddrPort, client netip.Addr) *record.State {
	for _, state := range t.clusters[address] {
		if network := state.Plan.Network; network.Contains(address.Addr()) && network.Contains(client) {
			return state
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
	if state := t.atGateway(address, client); state != nil {
		return t.pools[poolKey{state.UUID, address}]
	}
	byName := balancer.ServerName
	if address.Port() == HTTPPort {
		byName = balancer.Host
	}
	if state := t.exposed(address, byName(opening)); state != nil {
		return t.pools[poolKey{state.UUID, address}]
	}
	return nil
}

// exposed finds the cluster that has a name at an exposed address. One cluster's domain may lie within another's.
func (t *table) exposed(address netip.AddrPort, name string) (found *record.State) {
	for _, state := range t.clusters[address] {
		domain := state.Plan.Domain
		has := strings.HasSuffix(name, ".apps."+domain)
		if address.Port() == APIPort {
			has = name == "api."+domain
		}
		if has && state.Exposed == address.Addr() && (found == nil || len(domain) > len(found.Plan.Domain)) {
			found = state
		}
	}
	return found
}
