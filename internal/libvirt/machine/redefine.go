package machine

import (
	"context"
	"errors"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Redefine makes a node start with its hardware and some volumes next time, whichever files it is on now.
// A node that has no domain gets one, with the attached disks.
func Redefine(
	ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node, storage record.Storage, attached []libvirtxml.DomainDisk,
) error {
	definition, err := definitionOf(ctx, libvirt, rec, node, attached)
	if err != nil {
		return err
	}
	hardwareOn(rec, node, storage).refitExcept(definition, rec.Machines[node.Name].Kept)
	return libvirt.DefineDomain(ctx, definition)
}

// resize gives a stopped node its new hardware. Each disk that the node has stays on the file that it is on.
func resize(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node) error {
	definition, err := definitionOf(ctx, libvirt, rec, node, nil)
	if err != nil {
		return err
	}
	before := slices.Clone(definition.Devices.Disks)
	HardwareOf(rec, node).refitExcept(definition, rec.Machines[node.Name].Kept)
	for i := range definition.Devices.Disks {
		disk := &definition.Devices.Disks[i]
		at := slices.IndexFunc(before, func(old libvirtxml.DomainDisk) bool { return old.Target.Dev == disk.Target.Dev })
		if at >= 0 && before[at].Serial == disk.Serial && DiskPath(before[at]) != DiskPath(*disk) {
			*disk = before[at]
		}
	}
	return libvirt.DefineDomain(ctx, definition)
}

// moveToVolumes makes a node start on other volumes next time, and changes nothing else in its domain.
func moveToVolumes(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node, storage record.Storage) error {
	definition, err := libvirt.DomainDefinition(ctx, rec.Domain(node.Name))
	if errors.Is(err, hypervisor.ErrNotFound) {
		return Redefine(ctx, libvirt, rec, node, storage, nil)
	}
	if err != nil {
		return err
	}
	if err := checkOnOwnVolumes(rec, node, definition); err != nil {
		return err
	}
	hardwareOn(rec, node, storage).setVolumes(definition)
	return libvirt.DefineDomain(ctx, definition)
}

// checkOnOwnVolumes catches an overlay that somebody has made since the command compared the node with the record.
func checkOnOwnVolumes(rec *record.State, node cluster.Node, domain *libvirtxml.Domain) error {
	for _, disk := range domain.Devices.Disks {
		if isOurs(disk) && !isRecorded(rec, DiskPath(disk)) {
			return foreignDiskError(rec, domain.Name, disk, HardwareOf(rec, node).fileOf(disk))
		}
	}
	return nil
}

// refitExcept is refit, but leaves the kept sizes as the domain has them, since somebody may have set those with virsh.
func (hw Hardware) refitExcept(domain *libvirtxml.Domain, kept record.KeptSizes) {
	before := *domain
	hw.refit(domain)
	if kept.CPUs {
		domain.VCPU = before.VCPU
	}
	if kept.Memory {
		domain.Memory, domain.CurrentMemory = before.Memory, before.CurrentMemory
	}
}

func definitionOf(
	ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node, attached []libvirtxml.DomainDisk,
) (*libvirtxml.Domain, error) {
	definition, err := libvirt.DomainDefinition(ctx, rec.Domain(node.Name))
	if !errors.Is(err, hypervisor.ErrNotFound) {
		return definition, err
	}
	node.Disks = cluster.List[cluster.Disk]{} // The attached disks keep their names, and a refit adds ours.
	definition = HardwareOf(rec, node).Definition()
	for _, disk := range attached {
		disk.Address, disk.Alias = nil, nil // libvirt lays a new domain out afresh.
		definition.Devices.Disks = append(definition.Devices.Disks, disk)
	}
	return definition, nil
}
