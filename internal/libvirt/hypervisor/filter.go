package hypervisor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/internal/base/fault"
)

var (
	// ErrNoFilters says that the host lacks something that network filters need.
	ErrNoFilters = errors.New("the host cannot apply network filters")
	// ErrFilterInUse says that a running domain refers to a network filter.
	ErrFilterInUse = errors.New("the network filter is in use")
)

// Filter refers to a network filter. libvirt finds it by UUID, and domains name it.
type Filter struct {
	Name string
	UUID uuid.UUID
}

func (f Filter) ref() libvirt.Nwfilter {
	return libvirt.Nwfilter{Name: f.Name, UUID: libvirt.UUID(f.UUID)}
}

// markNoDriver marks the answers of a libvirtd without the nwfilter driver, and of a virtqemud without virtnwfilterd.
func markNoDriver(err error) error {
	noDaemon := hasCode(err, libvirt.ErrSystemError) && strings.Contains(err.Error(), "Failed to connect socket")
	if noDaemon || hasCode(err, libvirt.ErrNoSupport, libvirt.ErrNoConnect) {
		return fault.Mark(err, ErrNoFilters)
	}
	return err
}

// CheckFilterDriver returns an error that matches ErrNoFilters if libvirt's nwfilter driver does not answer.
func (c *Client) CheckFilterDriver(ctx context.Context) error {
	_, err := get(ctx, c, (*libvirt.Libvirt).ConnectNumOfNwfilters)
	return wrap(markNoDriver(err), "listing", "network filters")
}

// DefineFilter makes a network filter, or replaces the rules of the filter with the same UUID, also on running domains.
func (c *Client) DefineFilter(ctx context.Context, definition *libvirtxml.NWFilter) error {
	return wrap(markNoDriver(c.putXML(ctx, definition, func(l *libvirt.Libvirt, xml string) error {
		_, err := l.NwfilterDefineXML(xml)
		return err
	})), "defining network filter", definition.Name)
}

// RemoveFilter undefines a network filter, after the given domains have been removed.
func (c *Client) RemoveFilter(ctx context.Context, f Filter, removed []Domain) error {
	err := markNoDriver(c.do(ctx, func(l *libvirt.Libvirt) error {
		if err := l.NwfilterUndefine(f.ref()); !hasCode(err, libvirt.ErrOperationInvalid) {
			return err
		}
		if err := deleteBindings(l, removed); err != nil {
			return err
		}
		return l.NwfilterUndefine(f.ref())
	}))
	switch {
	case errors.Is(err, ErrNoFilters), hasCode(err, libvirt.ErrNoNwfilter):
		return nil
	case hasCode(err, libvirt.ErrOperationInvalid):
		err = fault.Mark(err, ErrFilterInUse)
	}
	return wrap(err, "undefining network filter", f.Name)
}

// deleteBindings deletes what ties filters to some domains' interfaces. A daemon that dies while it starts a domain leaves these.
func deleteBindings(l *libvirt.Libvirt, owners []Domain) error {
	bindings, _, err := l.ConnectListAllNwfilterBindings(1, 0)
	if err != nil {
		return err
	}
	for _, ref := range bindings {
		text, err := l.NwfilterBindingGetXMLDesc(ref, 0)
		if hasCode(err, libvirt.ErrNoNwfilterBinding) {
			continue
		}
		if err != nil {
			return err
		}
		var binding libvirtxml.NWFilterBinding
		if err := binding.Unmarshal(text); err != nil {
			return err
		}
		if binding.Owner == nil || !slices.ContainsFunc(owners, func(d Domain) bool { return d.UUID.String() == binding.Owner.UUID }) {
			continue
		}
		if err := l.NwfilterBindingDelete(ref); err != nil && !hasCode(err, libvirt.ErrNoNwfilterBinding) {
			return err
		}
	}
	return nil
}
