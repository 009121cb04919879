package clusternet

import (
	"context"
	"errors"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// Libvirt is what running a network needs.
type Libvirt interface {
	NetworkActive(context.Context, hypervisor.Network) (bool, error)
	NetworkXML(context.Context, hypervisor.Network) (*libvirtxml.Network, error)
	StartNetwork(context.Context, hypervisor.Network) error
	StopNetwork(context.Context, hypervisor.Network) error
	AddLiveEntry(context.Context, hypervisor.Network, hypervisor.NetworkEntry) error
	DeleteLiveEntry(context.Context, hypervisor.Network, hypervisor.NetworkEntry) error
	DefineFilter(context.Context, *libvirtxml.NWFilter) error
	RemoveFilter(ctx context.Context, f hypervisor.Filter, removed []hypervisor.Domain) error
}

// Editor changes a network's definition. change reports whether there is anything to store.
type Editor func(ctx context.Context, change func(*libvirtxml.Network) bool) error

// PlainEditor is for a network that holds no record. One that does is changed by its record.Writer.
func PlainEditor(libvirt *hypervisor.Client, network hypervisor.Network) Editor {
	return func(ctx context.Context, change func(*libvirtxml.Network) bool) error {
		definition, err := libvirt.NetworkDefinition(ctx, network)
		if err != nil || !change(definition) {
			return err
		}
		return libvirt.DefineNetwork(ctx, definition)
	}
}

// Wanted is how a network should run.
type Wanted struct {
	Network hypervisor.Network
	Edit    Editor
	Plan    cluster.Plan
	// Departed are nodes that have left the plan, and whose entries go.
	Departed []cluster.Node
	// Register, if set, is asked at each start whether libvirt should route the domain in systemd-resolved.
	Register func() bool
}

// Sync makes a defined network run with the plan's reservations and records.
// Entries that others added for addresses and names of their own stay. It
// reports whether it started the network, which leaves running guests unplugged.
func Sync(ctx context.Context, libvirt Libvirt, want Wanted) (started bool, err error) {
	err = want.Edit(ctx, func(definition *libvirtxml.Network) bool {
		remove, add := reconcile(definition, want.Plan, want.Departed)
		return len(remove)+len(add) > 0
	})
	if err != nil {
		return false, err
	}
	active, err := libvirt.NetworkActive(ctx, want.Network)
	if err != nil {
		return false, err
	}
	if active {
		// libvirt 7 refuses a live host that shares a name, such as api, with another, and every
		// version refuses to delete one of two with the same address. The definition takes both.
		if err := updateLive(ctx, libvirt, want.Network, want.Plan, want.Departed); !errors.Is(err, hypervisor.ErrNotLive) {
			return false, err
		}
		if err := libvirt.StopNetwork(ctx, want.Network); err != nil {
			return false, err
		}
	}
	return true, start(ctx, libvirt, want)
}

// start decides anew each time whether to register, since a network that
// registers fails to start when systemd-resolved does not take the domain.
func start(ctx context.Context, libvirt Libvirt, want Wanted) error {
	attempt := func(register string) error {
		err := want.Edit(ctx, func(definition *libvirtxml.Network) bool {
			if definition.Domain == nil || definition.Domain.Register == register {
				return false
			}
			definition.Domain.Register = register
			return true
		})
		if err != nil {
			return err
		}
		return libvirt.StartNetwork(ctx, want.Network)
	}
	if want.Register != nil && want.Register() {
		if err := attempt("yes"); err == nil || !strings.Contains(err.Error(), "failed to register name server") {
			return err
		}
	}
	return attempt("")
}

func updateLive(ctx context.Context, libvirt Libvirt, network hypervisor.Network, plan cluster.Plan, departed []cluster.Node) error {
	live, err := libvirt.NetworkXML(ctx, network)
	if err != nil {
		return err
	}
	// A live entry cannot be modified, only deleted and added.
	remove, add := reconcile(live, plan, departed)
	for _, entry := range remove {
		if host, ok := entry.(*libvirtxml.NetworkDNSHost); ok {
			host.Hostnames = nil // With a shared name such as api, libvirt finds several matches and refuses.
		}
		if err := libvirt.DeleteLiveEntry(ctx, network, entry); err != nil {
			return err
		}
	}
	for _, entry := range add {
		if err := libvirt.AddLiveEntry(ctx, network, entry); err != nil {
			return err
		}
	}
	return nil
}
