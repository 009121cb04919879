package machine

import (
	"context"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// AttachFilter puts a network filter on a node's interfaces, in its definition and, if it runs, at once.
// An interface has room for one filter, so one that somebody else attached stays, and its name is returned.
func AttachFilter(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node, filter string) (foreign string, err error) {
	attach := func(nic *libvirtxml.DomainInterface) bool {
		if nic.FilterRef == nil {
			nic.FilterRef = &libvirtxml.DomainInterfaceFilterRef{Filter: filter}
			return true
		}
		if nic.FilterRef.Filter != filter {
			foreign = nic.FilterRef.Filter
		}
		return false
	}
	if err := redefineInterfaces(ctx, libvirt, rec, node, attach); err != nil {
		return "", err
	}
	live, err := libvirt.DomainXML(ctx, rec.Domain(node.Name))
	if err != nil || live.ID == nil {
		return foreign, err
	}
	for _, nic := range changeInterfaces(live, linksOf(rec, node), attach) {
		if err := libvirt.UpdateLiveInterface(ctx, rec.Domain(node.Name), nic); err != nil {
			return "", err
		}
	}
	return foreign, nil
}

// ReapplyFilter has libvirt write a filter's rules for a running node again, after somebody has deleted them.
func ReapplyFilter(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node, filter string) error {
	domain := rec.Domain(node.Name)
	live, err := libvirt.DomainXML(ctx, domain)
	if err != nil {
		return err
	}
	hasFilter := func(nic *libvirtxml.DomainInterface) bool {
		return nic.FilterRef != nil && nic.FilterRef.Filter == filter
	}
	for _, nic := range changeInterfaces(live, linksOf(rec, node), hasFilter) {
		// libvirt acts only on a change of the interface.
		bare := *nic
		bare.FilterRef = nil
		if err := libvirt.UpdateLiveInterface(ctx, domain, &bare); err != nil {
			return err
		}
		if err := libvirt.UpdateLiveInterface(ctx, domain, nic); err != nil {
			return err
		}
	}
	return nil
}

// DetachFilter takes a network filter out of a node's definition, so that the node can boot on a host that cannot apply it.
func DetachFilter(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node, filter string) error {
	return redefineInterfaces(ctx, libvirt, rec, node, func(nic *libvirtxml.DomainInterface) bool {
		if nic.FilterRef == nil || nic.FilterRef.Filter != filter {
			return false
		}
		nic.FilterRef = nil
		return true
	})
}

// interfaceChange edits an interface, and reports whether there was anything to change.
type interfaceChange func(*libvirtxml.DomainInterface) bool

func redefineInterfaces(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node, change interfaceChange) error {
	definition, err := libvirt.DomainDefinition(ctx, rec.Domain(node.Name))
	if err != nil {
		return err
	}
	if changed := changeInterfaces(definition, linksOf(rec, node), change); len(changed) == 0 {
		return nil
	}
	return libvirt.DefineDomain(ctx, definition)
}

func changeInterfaces(domain *libvirtxml.Domain, links []Link, change interfaceChange) (changed []*libvirtxml.DomainInterface) {
	for _, link := range links {
		nic := findInterface(domain, link.MAC)
		if nic == nil {
			continue
		}
		if edited := change(nic); edited {
			changed = append(changed, nic)
		}
	}
	return changed
}
