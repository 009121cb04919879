package machine

import (
	"context"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/hypervisor"
	"github.com/virtshift/virtshift/internal/record"
)

// Reconnect plugs a running node into its network's bridge again. A restarted
// network has a new bridge, and libvirt leaves the old one's ports loose.
func Reconnect(ctx context.Context, libvirt *hypervisor.Client, rec *record.Record, node cluster.Node) error {
	domain := rec.Domain(node.Name)
	live, err := libvirt.DomainXML(ctx, domain)
	if err != nil {
		return err
	}
	for _, nic := range live.Devices.Interfaces {
		if nic.MAC == nil || nic.MAC.Address != node.MAC {
			continue
		}
		// libvirt acts only on a change, so name the bridge itself and then the network again.
		bridge := &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: rec.Plan.Network.Bridge}}
		for _, nic.Source = range []*libvirtxml.DomainInterfaceSource{bridge, networkSource(rec)} {
			if err := libvirt.UpdateLiveInterface(ctx, domain, &nic); err != nil {
				return err
			}
		}
	}
	return nil
}
