package machine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

const blockJobInterval = 20 * time.Millisecond

// Apply does a merge's work on the host, and can be cut anywhere: the base gets
// only data that the top hides, and nothing stands on it before it has all.
func (m Merge) Apply(ctx context.Context, libvirt Libvirt, rec *record.State) error {
	domain, err := libvirt.DomainXML(ctx, rec.Domain(m.Node))
	if err != nil && !errors.Is(err, hypervisor.ErrNotFound) {
		return err
	}
	defined, top, base := err == nil, rec.Path(m.Top), rec.Path(m.Base)
	switch running := defined && domain.ID != nil; {
	case running && diskOn(domain, top) != nil:
		err = commit(ctx, libvirt, rec.Domain(m.Node), diskOn(domain, top), top, base)
	case running && diskOn(domain, base) != nil:
		// QEMU has finished this for a command that was killed.
	default:
		err = m.commitInHelper(ctx, libvirt, rec)
	}
	if err != nil {
		return err
	}
	for _, layer := range m.Above {
		// QEMU has rewritten the header of the one that it has open.
		if defined && domain.ID != nil && diskOn(domain, rec.Path(layer)) != nil {
			continue
		}
		if err := rebase(ctx, libvirt, rec.Volume(layer), base); err != nil {
			return err
		}
	}
	// A definition may spell out the old chain.
	if node, planned := rec.Plan.Node(m.Node); defined && planned {
		return moveToVolumes(ctx, libvirt, rec, node, storageOf(rec, node).WithDisk(m.Top, m.Base))
	}
	return nil
}

// diskOn finds the disk of a running domain that has a file in its chain.
func diskOn(domain *libvirtxml.Domain, path string) *libvirtxml.DomainDisk {
	for _, disk := range domain.Devices.Disks {
		if slices.Contains(filesOf(disk), path) {
			return &disk
		}
	}
	return nil
}

func commit(ctx context.Context, libvirt Domains, domain hypervisor.Domain, disk *libvirtxml.DomainDisk, top, base string) error {
	name, from := disk.Target.Dev, top
	if DiskPath(*disk) == top {
		from = ""
	}
	if err := libvirt.StartCommit(ctx, domain, name, from, base); err != nil {
		return err
	}
	return poll.Until(ctx, blockJobInterval, func() (bool, error) {
		busy, err := libvirt.HasBlockJob(ctx, domain, name)
		if err != nil {
			return false, err
		}
		live, err := libvirt.DomainXML(ctx, domain)
		if err != nil {
			return false, err
		}
		switch disk := diskOn(live, top); {
		case disk == nil && live.ID != nil:
			return true, nil
		case disk != nil && disk.Mirror != nil && disk.Mirror.Ready == "yes":
			return false, libvirt.EndBlockJob(ctx, domain, name, true)
		case !busy:
			return false, fmt.Errorf("QEMU gave up merging %s into %s, as it does on a full disk", top, base)
		}
		return false, nil
	})
}

// helperOf names the transient domain that merges those of a node's layers which no guest has open.
// libvirt merges only in a QEMU process, and does the same itself to delete a stopped domain's snapshot.
func helperOf(rec *record.State, node string) string {
	return fmt.Sprintf("%s-merge-%.8s", node, rec.UUID)
}

// Helpers names every helper that a cluster can have, as if they were nodes.
func Helpers(rec *record.State) []string {
	helpers := map[string]bool{}
	eachStorage(rec, func(node string, _ record.Storage) { helpers[helperOf(rec, node)] = true })
	return slices.Sorted(maps.Keys(helpers))
}

func (m Merge) commitInHelper(ctx context.Context, libvirt Domains, rec *record.State) error {
	helper, disk := rec.Domain(helperOf(rec, m.Node)), virtioDisk(systemDisk, "")
	disk.Source = fileSource(rec.Path(m.Top))
	node := HardwareOf(rec, rec.Plan.Nodes[0]).Definition()
	run := func(labels ...libvirtxml.DomainSecLabel) error {
		err := libvirt.StartPausedDomain(ctx, &libvirtxml.Domain{
			Type: node.Type, Name: helper.Name, UUID: helper.UUID.String(), Metadata: node.Metadata, CPU: node.CPU, SecLabel: labels,
			OS: &libvirtxml.DomainOS{Type: node.OS.Type}, Memory: &libvirtxml.DomainMemory{Value: 32, Unit: "MiB"},
			Devices: &libvirtxml.DomainDeviceList{Disks: []libvirtxml.DomainDisk{disk}, Controllers: node.Devices.Controllers, MemBalloon: &libvirtxml.DomainMemBalloon{Model: "none"}},
		})
		if err != nil {
			return err
		}
		return errors.Join(commit(ctx, libvirt, helper, &disk, rec.Path(m.Top), rec.Path(m.Base)), libvirt.ForceOffDomain(ctx, helper))
	}
	// libvirt's AppArmor profile denies writes to a backing file, even for a commit. The helper runs no guest code.
	err := run()
	if err == nil || !strings.Contains(err.Error(), "Permission denied") {
		return err
	}
	if imported := rec.ImageVolume != ""; imported {
		return fmt.Errorf("%w; the disks were imported, so QEMU is not allowed to open them without its AppArmor profile", err)
	}
	if unconfinedErr := run(libvirtxml.DomainSecLabel{Type: "none", Model: "apparmor"}); unconfinedErr != nil {
		return err
	}
	return nil
}

// EndCommits cancels the block jobs that a merge has left on a node's disks. It returns what
// the node writes to then, which after a pivot is a lower layer than the record has.
func EndCommits(ctx context.Context, libvirt Domains, rec *record.State, node string) (record.Storage, error) {
	storage, ref := rec.Machines[node].Storage, rec.Domain(node)
	domain, err := libvirt.DomainXML(ctx, ref)
	if err == nil && domain.ID != nil {
		err = parallel.Each(domain.Devices.Disks, func(disk libvirtxml.DomainDisk) error {
			if !isOurs(disk) || !isRecorded(rec, DiskPath(disk)) {
				return nil // A job on somebody else's overlay is theirs.
			}
			return cancelBlockJob(ctx, libvirt, ref, disk.Target.Dev)
		})
		if err == nil {
			domain, err = libvirt.DomainXML(ctx, ref)
		}
	}
	if errors.Is(err, hypervisor.ErrNotFound) {
		return storage, nil
	}
	if err != nil {
		return storage, err
	}
	for _, top := range storage.AllDisks() {
		for _, disk := range domain.Devices.Disks {
			if layer := topmostOwnLayer(rec, disk); isOurs(disk) && slices.Contains(chain(rec, top), layer) {
				storage = storage.WithDisk(top, layer)
			}
		}
	}
	return storage, nil
}

func cancelBlockJob(ctx context.Context, libvirt Domains, domain hypervisor.Domain, disk string) error {
	return poll.Until(ctx, blockJobInterval, func() (bool, error) {
		busy, err := libvirt.HasBlockJob(ctx, domain, disk)
		if busy {
			_ = libvirt.EndBlockJob(ctx, domain, disk, false) // It may have ended meanwhile, or be pivoting.
		}
		return !busy, err
	})
}
