package service

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// An entry is all that the service knows of one cluster. It holds no secret.
type entry struct {
	UUID   uuid.UUID `json:"uuid"`
	Name   string    `json:"name"`
	Domain string    `json:"domain"`

	Bridge string       `json:"bridge"`
	CIDR   netip.Prefix `json:"cidr"`
	CIDR6  netip.Prefix `json:"cidr6,omitzero"`
	Nodes  []entryNode  `json:"nodes"`

	Balancer bool       `json:"balancer,omitempty"`
	Exposed  netip.Addr `json:"exposed,omitzero"`
	// Cached lists the repositories that the nodes may pull from CacheHost.
	Cached    []string `json:"cached,omitempty"`
	CacheHost string   `json:"cacheHost"`

	// Restoring asks for the cluster's connections to be reset, once. It is never stored.
	Restoring bool `json:"restoring,omitempty"`
}

type entryNode struct {
	Address netip.Addr   `json:"address"`
	Role    cluster.Role `json:"role"`
}

func entryOf(state *record.State) entry {
	plan := state.Plan
	e := entry{
		UUID: state.UUID, Name: plan.Name, Domain: plan.Domain,
		Bridge: plan.Network.Bridge, CIDR: plan.Network.CIDR, CIDR6: plan.Network.CIDR6,
	}
	if state.Removing {
		return e
	}
	e.Balancer, e.Exposed, e.Restoring = plan.LoadBalancer, state.Exposed, state.Restoring != ""
	if len(state.Cached) > 0 {
		e.Cached, e.CacheHost = state.Cached, plan.CacheHost()
	}
	for _, node := range plan.Nodes {
		e.Nodes = append(e.Nodes, entryNode{Address: node.IP, Role: node.Role})
	}
	return e
}

func (e entry) network() cluster.Network { return cluster.Network{CIDR: e.CIDR, CIDR6: e.CIDR6} }

func (e entry) bridgePath() string { return filepath.Join("/sys/class/net", e.Bridge) }

// hasBridge reports whether the cluster's network runs.
func (e entry) hasBridge() bool {
	_, err := os.Stat(e.bridgePath())
	return err == nil
}

// hasGuests reports whether any node is on the cluster's bridge, whoever has started or removed the nodes.
func (e entry) hasGuests() bool {
	ports, _ := os.ReadDir(filepath.Join(e.bridgePath(), "brif"))
	return len(ports) > 0
}

// A handover is a command's view of every cluster of the host.
type handover struct {
	// Ticket was drawn before the records were read. Of two handovers, the one with the higher ticket has seen all
	// that the other's command had written, so the order in which they arrive does not matter.
	Ticket int64 `json:"ticket"`
	// Entries has the clusters that need the service.
	Entries []entry `json:"entries"`
	// Unread has the networks in which no record could be read. An entry that the service has for such a network stays.
	Unread []uuid.UUID `json:"unread"`
}

// readRecords fails only if libvirt does not list its networks.
func readRecords(ctx context.Context, libvirt record.Source) (handover, error) {
	networks, err := libvirt.Networks(ctx)
	if err != nil {
		return handover{}, err
	}
	var h handover
	for _, network := range networks {
		state, err := record.Load(ctx, libvirt, network.Name)
		switch {
		case err != nil:
			h.Unread = append(h.Unread, network.UUID)
		case len(NeedsOf(state).All()) > 0:
			h.Entries = append(h.Entries, entryOf(state))
		}
	}
	return h, context.Cause(ctx)
}

// applyTo returns the entries that replace the present ones.
func (h handover) applyTo(present []entry) []entry {
	kept := slices.DeleteFunc(slices.Clone(present), func(e entry) bool { return !slices.Contains(h.Unread, e.UUID) })
	return slices.Concat(h.Entries, kept)
}
