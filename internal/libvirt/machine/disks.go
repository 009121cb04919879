package machine

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// AttachedDisks lists the disks and CD-ROMs that somebody else has given a domain.
func AttachedDisks(domain *libvirtxml.Domain) []libvirtxml.DomainDisk {
	return slices.DeleteFunc(slices.Clone(domain.Devices.Disks), isOurs)
}

func isOurs(disk libvirtxml.DomainDisk) bool {
	return disk.Target.Dev == systemDisk || extraSerial.MatchString(disk.Serial)
}

// DiskPath is empty for a disk that is neither a file nor a device of the host.
func DiskPath(disk libvirtxml.DomainDisk) string {
	switch source := disk.Source; {
	case source != nil && source.File != nil:
		return source.File.File
	case source != nil && source.Block != nil:
		return source.Block.Dev
	}
	return ""
}

// filesOf lists a disk's file and those beneath it, as far as the domain's XML names them.
func filesOf(disk libvirtxml.DomainDisk) []string {
	files := []string{DiskPath(disk)}
	for layer := disk.BackingStore; layer != nil && layer.Source != nil; layer = layer.BackingStore {
		files = append(files, DiskPath(libvirtxml.DomainDisk{Source: layer.Source}))
	}
	return files
}

// isRecorded reports whether a path is that of one of the cluster's volumes.
func isRecorded(rec *record.State, file string) bool {
	return path.Dir(file) == rec.PoolPath && slices.Contains(rec.Volumes, path.Base(file))
}

// topmostOwnLayer is the volume that a disk is on, beneath any overlays that somebody else has added. It is empty if there is none.
func topmostOwnLayer(rec *record.State, disk libvirtxml.DomainDisk) string {
	for _, file := range filesOf(disk) {
		if isRecorded(rec, file) {
			return path.Base(file)
		}
	}
	return ""
}

// DisksInUse asks libvirt which of our volumes a node writes to, which after an
// interrupted save the record may not know, and what else is attached to it.
func DisksInUse(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node) (inUse record.Storage, attached []libvirtxml.DomainDisk, err error) {
	inUse = storageOf(rec, node)
	domain, err := libvirt.DomainXML(ctx, rec.Domain(node.Name))
	if errors.Is(err, hypervisor.ErrNotFound) {
		return inUse, nil, nil
	}
	if err != nil {
		return inUse, nil, err
	}
	hw, volumes := hardwareOn(rec, node, inUse), inUse.AllDisks()
	for i, volume := range volumes {
		at := slices.IndexFunc(domain.Devices.Disks, func(disk libvirtxml.DomainDisk) bool { return hw.fileOf(disk) == rec.Path(volume) })
		if at < 0 {
			return inUse, nil, fmt.Errorf("domain %s has lost its disk %s", domain.Name, rec.Path(volume))
		}
		disk := domain.Devices.Disks[at]
		if volumes[i] = topmostOwnLayer(rec, disk); volumes[i] == "" {
			return inUse, nil, foreignDiskError(rec, domain.Name, disk, rec.Path(volume))
		}
	}
	inUse.Disk, inUse.ExtraDisks = volumes[0], volumes[1:]
	return inUse, AttachedDisks(domain), nil
}

// SharedLayer returns a layer of a frozen storage that is also a disk in use, or is empty.
func SharedLayer(rec *record.State, inUse, frozen record.Storage) string {
	layers := volumesOf(rec, frozen)
	for _, disk := range inUse.AllDisks() {
		if slices.Contains(layers, disk) {
			return disk
		}
	}
	return ""
}

// dropBackingChains removes the backing chains of the cluster's disks from a node's stored definition, so that
// libvirt reads each chain from the overlays' headers at the next boot. A snapshot of a running domain leaves
// only the top of the chain in the definition, and AppArmor then denies QEMU the files below it.
func dropBackingChains(ctx context.Context, libvirt Domains, rec *record.State, node cluster.Node) error {
	definition, err := libvirt.DomainDefinition(ctx, rec.Domain(node.Name))
	if err != nil {
		return err
	}
	changed := false
	for i, disk := range definition.Devices.Disks {
		if disk.BackingStore != nil && isOurs(disk) && isRecorded(rec, DiskPath(disk)) {
			definition.Devices.Disks[i].BackingStore = nil
			changed = true
		}
	}
	if !changed {
		return nil
	}
	return libvirt.DefineDomain(ctx, definition)
}
