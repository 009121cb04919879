package hypervisor

import (
	"context"
	"path"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"
)

// Domain refers to a virtual machine. libvirt finds it by UUID alone; the name is for messages.
type Domain struct {
	Name string
	UUID uuid.UUID
}

func (d Domain) ref() libvirt.Domain { return libvirt.Domain{Name: d.Name, UUID: libvirt.UUID(d.UUID)} }

// Domains lists every domain, running or not.
func (c *Client) Domains(ctx context.Context) ([]Domain, error) {
	domains, err := get(ctx, c, func(l *libvirt.Libvirt) ([]Domain, error) {
		refs, _, err := l.ConnectListAllDomains(1, 0)
		domains := make([]Domain, len(refs))
		for i, ref := range refs {
			domains[i] = Domain{Name: ref.Name, UUID: uuid.UUID(ref.UUID)}
		}
		return domains, err
	})
	return domains, wrap(err, "listing", "domains")
}

// DomainXML describes a domain as it runs, or as it is defined if it does not.
func (c *Client) DomainXML(ctx context.Context, d Domain) (*libvirtxml.Domain, error) {
	return c.domainXML(ctx, d, 0)
}

// DomainDefinition describes a domain as it will next start.
func (c *Client) DomainDefinition(ctx context.Context, d Domain) (*libvirtxml.Domain, error) {
	return c.domainXML(ctx, d, libvirt.DomainXMLInactive|libvirt.DomainXMLSecure)
}

func (c *Client) domainXML(ctx context.Context, d Domain, flags libvirt.DomainXMLFlags) (*libvirtxml.Domain, error) {
	document, err := getXML[libvirtxml.Domain](ctx, c, func(l *libvirt.Libvirt) (string, error) { return l.DomainGetXMLDesc(d.ref(), flags) })
	return document, wrap(err, "reading domain", d.Name)
}

// DefineDomain makes a domain, or replaces the definition of the one with the same UUID.
func (c *Client) DefineDomain(ctx context.Context, definition *libvirtxml.Domain) error {
	return wrap(c.putXML(ctx, definition, func(l *libvirt.Libvirt, xml string) error {
		_, err := l.DomainDefineXMLFlags(xml, 0)
		return err
	}), "defining domain", definition.Name)
}

// RunDomain makes a domain run, whether it is shut off, paused, asleep or crashed.
func (c *Client) RunDomain(ctx context.Context, d Domain) error {
	return wrap(c.do(ctx, func(l *libvirt.Libvirt) error {
		status, err := domainStatus(l, d)
		if err != nil {
			return err
		}
		switch status.State {
		case StateRunning:
			return nil
		case StatePaused:
			err = l.DomainResume(d.ref())
		case StateSuspended:
			err = l.DomainPmWakeup(d.ref(), 0)
		case StateCrashed:
			if err = l.DomainDestroy(d.ref()); err == nil {
				err = l.DomainCreate(d.ref())
			}
		default:
			err = l.DomainCreate(d.ref())
		}
		if hasCode(err, libvirt.ErrOperationInvalid) {
			// The daemon may have just finished the same work for a killed command.
			if status, _ := domainStatus(l, d); status.State == StateRunning {
				return nil
			}
		}
		return err
	}), "starting domain", d.Name)
}

// PauseDomain stops a domain's CPUs.
func (c *Client) PauseDomain(ctx context.Context, d Domain) error {
	return wrap(c.do(ctx, func(l *libvirt.Libvirt) error { return l.DomainSuspend(d.ref()) }), "pausing domain", d.Name)
}

// ShutDownDomain presses a domain's power button and returns at once.
func (c *Client) ShutDownDomain(ctx context.Context, d Domain) error {
	return wrap(ignoreGone(c.do(ctx, func(l *libvirt.Libvirt) error { return l.DomainShutdown(d.ref()) })), "shutting down domain", d.Name)
}

// ForceOffDomain ends a domain's QEMU process.
func (c *Client) ForceOffDomain(ctx context.Context, d Domain) error {
	return wrap(ignoreGone(c.do(ctx, func(l *libvirt.Libvirt) error { return l.DomainDestroy(d.ref()) })), "stopping domain", d.Name)
}

// defaultNVRAMDir is where libvirt makes the UEFI variables of a domain that names no file for them.
const defaultNVRAMDir = "/var/lib/libvirt/qemu/nvram"

// RemoveDomain forces a domain off and undefines it, with everything that
// would make libvirt refuse. Its disks stay, and so do UEFI variables in a file that libvirt did not choose.
func (c *Client) RemoveDomain(ctx context.Context, d Domain) error {
	if err := c.ForceOffDomain(ctx, d); err != nil {
		return err
	}
	definition, err := c.DomainDefinition(ctx, d)
	if err != nil {
		return ignoreAbsent(err)
	}
	nvram := libvirt.DomainUndefineNvram
	if os := definition.OS; os != nil && os.NVRam != nil && path.Dir(os.NVRam.NVRam) != defaultNVRAMDir {
		nvram = libvirt.DomainUndefineKeepNvram
	}
	const metadata = libvirt.DomainUndefineManagedSave | libvirt.DomainUndefineSnapshotsMetadata | libvirt.DomainUndefineCheckpointsMetadata
	err = c.do(ctx, func(l *libvirt.Libvirt) error { return l.DomainUndefineFlags(d.ref(), metadata|nvram) })
	if err := ignoreAbsent(err); err != nil {
		return wrap(err, "undefining domain", d.Name)
	}
	// A start that a killed command left in the daemon's queue may have come in between.
	return c.ForceOffDomain(ctx, d)
}

// UpdateLiveInterface changes where a running domain's interface is plugged in.
func (c *Client) UpdateLiveInterface(ctx context.Context, d Domain, nic *libvirtxml.DomainInterface) error {
	return wrap(c.putXML(ctx, nic, func(l *libvirt.Libvirt, xml string) error {
		return l.DomainUpdateDeviceFlags(d.ref(), xml, libvirt.DomainDeviceModifyLive)
	}), "reconnecting domain", d.Name)
}
