package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Changes is a set of the ways in which somebody else can have made a node differ from the record.
// It leaves out what every command keeps: sizes, attached disks and other devices.
type Changes uint

// The changes.
const (
	// LostLayer is a file of one of the node's disks that is gone.
	LostLayer Changes = 1 << iota
	// ForeignDisk is a disk of the node that is on somebody else's file, as after an external snapshot.
	ForeignDisk
	// MovedDisk is a disk of the node that is detached, or is not on the layer that the record names.
	MovedDisk
	// LibvirtSnapshot is a snapshot that libvirt keeps of the domain. Reverting to it needs the layer that was then in use.
	LibvirtSnapshot
	// DependentFile is somebody else's file in the pool, or a disk of any domain, that stands on a layer of the node.
	DependentFile
	// RelocatedDisk is a disk whose top layer has left the pool, and that the domain has on another file instead.
	RelocatedDisk
	// OrphanedOverlay is somebody else's overlay on the top layer of a node that has no domain. It may hold the node's latest data.
	OrphanedOverlay
	// RebasedLayer is a layer that no longer stands on the layer beneath it, as after `qemu-img convert` or `virsh blockpull`.
	RebasedLayer
	// RebasedBottom is RebasedLayer for a disk's lowest layer, which virtshift left on the base image or on nothing.
	RebasedBottom
)

// Difference is one change to one node.
type Difference struct {
	Node   string
	Change Changes
	// Err names the change, and says how to undo it.
	Err error
}

// Compare looks for the given changes in the domains and layers of some nodes. It changes nothing.
func (p *Pool) Compare(ctx context.Context, h host.Host, rec *record.State, nodes []cluster.Node, wanted Changes) ([]Difference, error) {
	dependents := sync.OnceValues(func() ([]dependent, error) { return (&overlayReader{pool: p, host: h, rec: rec}).findDependents(ctx) })
	perNode, err := parallel.Map(nodes, func(node cluster.Node) ([]Difference, error) {
		if !rec.Machines[node.Name].Booted {
			return nil, nil // Its disks hold nothing yet.
		}
		c := comparison{pool: p, host: h, rec: rec, node: node, wanted: wanted, dependents: dependents}
		err := c.run(ctx)
		return c.found, err
	})
	return slices.Concat(perNode...), err
}

// comparison collects the differences of one node.
type comparison struct {
	pool   *Pool
	host   host.Host
	rec    *record.State
	node   cluster.Node
	wanted Changes
	// dependents searches the host once for all nodes.
	dependents func() ([]dependent, error)

	found []Difference
	// relocated lists the layers that are gone from the pool because the domain has them elsewhere.
	relocated []string
}

func (c *comparison) add(change Changes, err error) {
	if c.wanted&change != 0 {
		c.found = append(c.found, Difference{Node: c.node.Name, Change: change, Err: err})
	}
}

func (c *comparison) run(ctx context.Context) error {
	domains, err := readDomains(ctx, c.pool.libvirt, c.rec.Domain(c.node.Name))
	if err != nil {
		return err
	}
	for _, domain := range domains {
		if err := c.compareDisks(ctx, domain); err != nil {
			return err
		}
	}
	c.findLostLayers(domains)
	if c.wanted&LibvirtSnapshot != 0 && len(domains) > 0 {
		if err := c.findLibvirtSnapshots(ctx); err != nil {
			return err
		}
	}
	if c.wanted&OrphanedOverlay != 0 && len(domains) == 0 {
		if err := c.findOrphanedOverlays(); err != nil {
			return err
		}
	}
	if c.wanted&DependentFile != 0 {
		if err := c.findDependentFiles(); err != nil {
			return err
		}
	}
	return c.findRebasedLayers(ctx)
}

// readDomains returns a domain as it runs, if it does, and as it is defined, if it is.
func readDomains(ctx context.Context, libvirt Domains, ref hypervisor.Domain) ([]*libvirtxml.Domain, error) {
	domain, err := libvirt.DomainXML(ctx, ref)
	if errors.Is(err, hypervisor.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	domains := []*libvirtxml.Domain{domain}
	if domain.ID == nil {
		return domains, nil
	}
	definition, err := libvirt.DomainDefinition(ctx, ref)
	if errors.Is(err, hypervisor.ErrNotFound) {
		return nil, nil // It was transient, and has just ended.
	}
	if err != nil {
		return domains, err
	}
	return append(domains, definition), nil
}

func (c *comparison) compareDisks(ctx context.Context, domain *libvirtxml.Domain) error {
	hw, name := HardwareOf(c.rec, c.node), domain.Name
	for _, disk := range domain.Devices.Disks {
		file, recorded, device := DiskPath(disk), hw.fileOf(disk), disk.Target.Dev
		switch {
		case !isOurs(disk) || file == recorded:
		case c.pool.isForeign(c.rec, file):
			if err := c.addForeignDisk(ctx, name, disk, recorded); err != nil {
				return err
			}
		default:
			c.add(MovedDisk, fault.Invalid("disk %s of domain %s is on %s, but virtshift left it on %s", device, name, file, recorded).
				Remedy("put it back with `virsh edit %s`, or restore a snapshot", name))
		}
	}
	for _, extra := range hw.ExtraDisks {
		if !hasSerial(domain, extra.Serial) && !c.rec.Machines[c.node.Name].Refit {
			c.add(MovedDisk, fault.Invalid("domain %s has lost its disk %s", name, extra.File).
				Remedy("attach it again with the serial %s, or restore a snapshot", extra.Serial))
		}
	}
	return nil
}

// addForeignDisk tells a disk that has been moved out of the pool from an overlay or a copy.
func (c *comparison) addForeignDisk(ctx context.Context, domain string, disk libvirtxml.DomainDisk, recorded string) error {
	top := path.Base(recorded)
	if recorded == "" || c.pool.Has(top) {
		c.add(ForeignDisk, foreignDiskError(c.rec, domain, disk, recorded))
		return nil
	}
	beneath, err := (&overlayReader{pool: c.pool, host: c.host, rec: c.rec}).layerUnderDisk(ctx, disk)
	if err != nil {
		return err
	}
	if beneath == top {
		c.add(ForeignDisk, fault.Invalid("disk %s of domain %s is on %s, which stands on %s, and that layer is gone",
			disk.Target.Dev, domain, DiskPath(disk), recorded).Remedy("put the layer back"))
		return nil
	}
	moved := fault.Invalid("disk %s of domain %s has been moved from %s to %s", disk.Target.Dev, domain, recorded, DiskPath(disk)).
		Remedy("stop the node, move the file back, and point the domain at it with `virsh edit %s`", domain)
	if c.rec.Machines[c.node.Name].Refit {
		c.add(ForeignDisk, moved) // The node cannot boot, since finishing its resize needs the layer.
		return nil
	}
	c.relocated = append(c.relocated, top)
	c.add(RelocatedDisk, moved)
	return nil
}

func hasSerial(domain *libvirtxml.Domain, serial string) bool {
	return slices.ContainsFunc(domain.Devices.Disks, func(disk libvirtxml.DomainDisk) bool { return disk.Serial == serial })
}

// isForeign does not count a file that is gone from the pool, since nothing in such a file can be lost any more.
func (p *Pool) isForeign(rec *record.State, file string) bool {
	isGone := path.Dir(file) == rec.PoolPath && !p.Has(path.Base(file))
	return !isRecorded(rec, file) && !isGone
}

// foreignDiskError spells out --base, without which virsh would write into the base image that all nodes share.
func foreignDiskError(rec *record.State, domain string, disk libvirtxml.DomainDisk, recorded string) error {
	if layer := topmostOwnLayer(rec, disk); layer != "" {
		recorded = rec.Path(layer)
	}
	return fault.Invalid("disk %s of domain %s has been replaced by one that virtshift did not make (%s)",
		disk.Target.Dev, domain, DiskPath(disk)).
		Remedy("if that is an overlay, merge it back while the node runs, with `virsh blockcommit %s %s --base %s --active --pivot --delete`",
			domain, disk.Target.Dev, recorded)
}

func (c *comparison) findLostLayers(domains []*libvirtxml.Domain) {
	machine, extras := c.rec.Machines[c.node.Name], c.node.Disks.Items()
	for i, disk := range machine.AllDisks() {
		// An interrupted resize may have recorded a new disk, which it creates before it gives the domain that disk.
		if machine.Refit && i > 0 && i <= len(extras) && c.rec.Layers[disk] == "" &&
			!slices.ContainsFunc(domains, func(domain *libvirtxml.Domain) bool { return hasSerial(domain, extras[i-1].Serial) }) {
			continue
		}
		for _, layer := range chain(c.rec, disk) {
			if !c.pool.Has(layer) && !slices.Contains(c.relocated, layer) {
				c.add(LostLayer, fault.New("%s, which holds a disk of %s, is gone", c.rec.Path(layer), c.node.Name).
					Remedy("put the file back, or restore a snapshot that does not need it"))
			}
		}
	}
}

func (c *comparison) findLibvirtSnapshots(ctx context.Context) error {
	domain := c.rec.Domain(c.node.Name)
	names, err := c.pool.libvirt.SnapshotNames(ctx, domain)
	if err != nil || len(names) == 0 {
		return err
	}
	c.add(LibvirtSnapshot, fault.Invalid("libvirt has snapshots of domain %s that virtshift did not make, and would break: %s",
		domain.Name, strings.Join(names, ", ")).
		Remedy("remove each with `virsh snapshot-delete %s NAME`, and add --metadata for an external snapshot", domain.Name))
	return nil
}

func (c *comparison) findOrphanedOverlays() error {
	dependents, err := c.dependents()
	if err != nil {
		return err
	}
	for _, overlay := range dependents {
		if slices.Contains(c.rec.Machines[c.node.Name].AllDisks(), overlay.layer) {
			c.add(OrphanedOverlay, fault.Invalid("the domain of %s is gone, and its latest data may be in %s, which stands on %s",
				c.node.Name, overlay.name, c.rec.Path(overlay.layer)).
				Remedy("to keep that data in the node, merge the overlay with `qemu-img commit`; then delete the overlay"))
		}
	}
	return nil
}

func (c *comparison) findDependentFiles() error {
	dependents, err := c.dependents()
	if err != nil {
		return err
	}
	layers := c.recordedBackings()
	for _, overlay := range dependents {
		if _, ours := layers[overlay.layer]; ours {
			c.add(DependentFile, fault.Invalid("%s, which virtshift did not make, stands on %s", overlay.name, c.rec.Path(overlay.layer)).
				Remedy("remove that disk, or make its overlay stand alone with `qemu-img rebase -b ''`"))
		}
	}
	return nil
}

// recordedBackings maps each layer of the node and of its snapshots to the path that virtshift wrote in the layer's header.
func (c *comparison) recordedBackings() map[string]string {
	backings := map[string]string{}
	eachStorage(c.rec, func(node string, storage record.Storage) {
		if node != c.node.Name {
			return
		}
		for _, disk := range storage.AllDisks() {
			for _, layer := range chain(c.rec, disk) {
				switch beneath := c.rec.Layers[layer]; {
				case beneath != "":
					backings[layer] = c.rec.Path(beneath)
				case disk == storage.Disk:
					backings[layer] = path.Clean(c.rec.BaseImage)
				default:
					backings[layer] = ""
				}
			}
		}
	})
	return backings
}

func (c *comparison) findRebasedLayers(ctx context.Context) error {
	recorded := c.recordedBackings()
	for _, layer := range slices.Sorted(maps.Keys(recorded)) {
		change := RebasedLayer
		if c.rec.Layers[layer] == "" {
			change = RebasedBottom
		}
		if c.wanted&change == 0 || !c.pool.Has(layer) {
			continue
		}
		backing, err := backingOf(ctx, c.pool.libvirt, c.rec.Volume(layer))
		if err != nil {
			return err
		}
		if backing != recorded[layer] && !c.pool.isLeftByMerge(c.rec, layer, backing) {
			c.add(change, rebasedLayerError(c.rec.Path(layer), backing, recorded[layer]))
		}
	}
	return nil
}

// rebasedLayerError advises a rebase without -u, which copies whatever differs, so that the guest's data stays the same.
func rebasedLayerError(file, backing, recorded string) error {
	options := "-b ''"
	if recorded != "" {
		options = "-F qcow2 -b " + recorded
	}
	const none = "no other file"
	return fault.Invalid("%s stands on %s, but virtshift left it on %s", file, cmp.Or(backing, none), cmp.Or(recorded, none)).
		Remedy("stop the node and run `qemu-img rebase %s %s` as root, which keeps the disk's data", options, file)
}
