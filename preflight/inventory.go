package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/addresses"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/image"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

const (
	inventoryDeadline = 15 * time.Second
	// guestDeadline is short because a guest that is being saved or migrated holds its monitor for minutes.
	guestDeadline = 2 * time.Second
)

// inventory is all that the checks know of libvirt.
type inventory struct {
	version  hypervisor.Version
	networks []virtualNetwork
	// subnets are those of the other networks.
	subnets []addresses.Claim
	domains []domain
	// foreignPools are somebody else's, and have a name that we need.
	foreignPools []string
	// otherDir is the directory of another cluster with the same name.
	otherDir string
	// booted says that a node of this cluster has read its Ignition config.
	booted bool
	// domainUnregistered says that libvirt is not to route the domain of this cluster, which was imported.
	domainUnregistered bool
	// filterErr is why libvirt's nwfilter driver did not answer.
	filterErr error
}

type virtualNetwork struct {
	name, bridge           string
	active, forwards, ours bool
}

type domain struct {
	name string
	ours bool
	// cpus is what the record gives a node of ours now, before any resize.
	cpus int
	// Memory is zero for a stopped domain, and for one in huge pages, which are not counted as available.
	hypervisor.Memory
}

// networkRuns reports whether the cluster's own network is active.
func (inv *inventory) networkRuns() bool {
	return slices.ContainsFunc(inv.networks, func(n virtualNetwork) bool { return n.ours && n.active })
}

func (inv *inventory) ourDomain(name string) (domain, bool) {
	for _, d := range inv.domains {
		if d.ours && d.name == name {
			return d, true
		}
	}
	return domain{}, false
}

func takeInventory(ctx context.Context, in Input) (*inventory, error) {
	if in.Libvirt == nil {
		return &inventory{}, in.LibvirtErr
	}
	ctx, cancel := context.WithTimeoutCause(ctx, inventoryDeadline, fmt.Errorf("%w within %s", hypervisor.ErrHung, inventoryDeadline))
	defer cancel()
	inv := &inventory{}
	var calls errgroup.Group
	calls.Go(func() (err error) {
		inv.subnets, err = addresses.Subnets(ctx, in.Libvirt)
		return err
	})
	calls.Go(func() (err error) {
		inv.version, err = in.Libvirt.Version(ctx)
		return err
	})
	calls.Go(func() error {
		inv.filterErr = in.Libvirt.CheckFilterDriver(ctx)
		return nil
	})
	calls.Go(func() error {
		own, err := inv.readNetworks(ctx, in)
		if err != nil {
			return err
		}
		return errors.Join(inv.readPools(ctx, in, own), inv.readDomains(ctx, in, own))
	})
	err := calls.Wait()
	if slices.ContainsFunc(inv.networks, func(n virtualNetwork) bool { return n.ours }) {
		inv.subnets = slices.DeleteFunc(inv.subnets, func(c addresses.Claim) bool { return c.Network == in.Plan.Network.Name })
	}
	return inv, err
}

// readNetworks also returns the cluster's record, which is nil until it has a network.
func (inv *inventory) readNetworks(ctx context.Context, in Input) (own *record.State, err error) {
	networks, err := in.Libvirt.Networks(ctx)
	if err != nil {
		return nil, err
	}
	for _, n := range networks {
		definition, definitionErr := in.Libvirt.NetworkDefinition(ctx, n)
		active, activeErr := in.Libvirt.NetworkActive(ctx, n)
		if err := errors.Join(definitionErr, activeErr); errors.Is(err, hypervisor.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		found := describeNetwork(definition, active)
		if stored, err := record.Decode(definition); err == nil && n.Name == in.Plan.Network.Name {
			own, found.ours, inv.booted = stored, true, stored.Booted()
			inv.domainUnregistered = stored.DomainUnregistered
			if stored.Dir != in.Dir {
				inv.otherDir = stored.Dir
			}
		}
		inv.networks = append(inv.networks, found)
	}
	return own, nil
}

func describeNetwork(definition *libvirtxml.Network, active bool) virtualNetwork {
	found := virtualNetwork{name: definition.Name, active: active}
	found.forwards = definition.Forward != nil && slices.Contains([]string{"", "nat", "route", "open"}, definition.Forward.Mode)
	if definition.Bridge != nil {
		found.bridge = definition.Bridge.Name
	}
	return found
}

func (inv *inventory) readPools(ctx context.Context, in Input, own *record.State) error {
	pools, err := in.Libvirt.Pools(ctx)
	for _, pool := range pools {
		ours := pool == image.Pool || own != nil && pool == own.Pool()
		if !ours && (pool.Name == in.Plan.Name || pool.Name == image.Pool.Name) {
			inv.foreignPools = append(inv.foreignPools, pool.Name)
		}
	}
	return err
}

func (inv *inventory) readDomains(ctx context.Context, in Input, own *record.State) error {
	domains, err := in.Libvirt.Domains(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, guestDeadline)
	defer cancel()
	inv.domains = make([]domain, len(domains))
	var calls errgroup.Group
	calls.SetLimit(4) // Each call in flight needs a connection of its own.
	for i, d := range domains {
		name := strings.TrimPrefix(d.Name, in.Plan.Name+"-")
		ours := own != nil && d == own.Domain(name)
		var node cluster.Node
		if ours {
			node, _ = own.Plan.Node(name)
		}
		calls.Go(func() error {
			inv.domains[i] = domain{name: d.Name, ours: ours, cpus: node.CPUs, Memory: guestMemory(ctx, in.Libvirt, d, ours)}
			return nil
		})
	}
	return calls.Wait()
}

// guestMemory leaves out a guest that does not answer, which is no fault of the host's.
func guestMemory(ctx context.Context, libvirt *hypervisor.Client, d hypervisor.Domain, ours bool) hypervisor.Memory {
	memory, err := libvirt.DomainMemory(ctx, d)
	if err != nil {
		return hypervisor.Memory{}
	}
	if ours || memory.AssignedMiB == 0 {
		return memory
	}
	live, err := libvirt.DomainXML(ctx, d)
	if err == nil && live.MemoryBacking != nil && live.MemoryBacking.MemoryHugePages != nil {
		return hypervisor.Memory{}
	}
	return memory
}
