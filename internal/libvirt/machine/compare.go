package machine

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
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
	// DependentFile is somebody else's file in the pool that stands on a layer of the node.
	DependentFile
)

// Difference is one change to one node.
type Difference struct {
	Node   string
	Change Changes
	// Err names the change, and says how to undo it.
	Err error
}

// Compare looks for the given changes in the domains and layers of some nodes. It changes nothing.
func (p *Pool) Compare(ctx context.Context, rec *record.State, nodes []cluster.Node, wanted Changes) ([]Difference, error) {
	var backings map[string]string
	if wanted&DependentFile != 0 {
		var err error
		if backings, err = p.foreignBackings(ctx, rec); err != nil {
			return nil, err
		}
	}
	perNode, err := parallel.Map(nodes, func(node cluster.Node) ([]Difference, error) {
		if !rec.Machines[node.Name].Booted {
			return nil, nil // Its disks hold nothing yet.
		}
		c := comparison{pool: p, rec: rec, node: node, wanted: wanted}
		err := c.run(ctx, backings)
		return c.found, err
	})
	return slices.Concat(perNode...), err
}

// foreignBackings maps each of other people's overlays in the pool to the path of the file beneath it.
func (p *Pool) foreignBackings(ctx context.Context, rec *record.State) (map[string]string, error) {
	backings := map[string]string{}
	for _, volume := range p.present {
		if slices.Contains(rec.Volumes, owner(volume)) {
			continue
		}
		backing, err := p.backingOf(ctx, rec, volume)
		if err != nil && !errors.Is(err, hypervisor.ErrNotFound) {
			return nil, err
		}
		backings[volume] = backing
	}
	return backings, nil
}

// comparison collects the differences of one node.
type comparison struct {
	pool   *Pool
	rec    *record.State
	node   cluster.Node
	wanted Changes
	found  []Difference
}

func (c *comparison) add(change Changes, err error) {
	if c.wanted&change != 0 {
		c.found = append(c.found, Difference{Node: c.node.Name, Change: change, Err: err})
	}
}

func (c *comparison) run(ctx context.Context, foreignBackings map[string]string) error {
	domains, err := c.readDomains(ctx)
	if err != nil {
		return err
	}
	for _, domain := range domains {
		c.compareDisks(domain)
	}
	c.findLostLayers(domains)
	if c.wanted&LibvirtSnapshot != 0 && len(domains) > 0 {
		if err := c.findLibvirtSnapshots(ctx); err != nil {
			return err
		}
	}
	c.findDependentFiles(foreignBackings)
	return nil
}

// readDomains returns the node's domain as it runs, if it does, and as it is defined, if it is.
func (c *comparison) readDomains(ctx context.Context) ([]*libvirtxml.Domain, error) {
	ref := c.rec.Domain(c.node.Name)
	domain, err := c.pool.libvirt.DomainXML(ctx, ref)
	if errors.Is(err, hypervisor.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if domain.ID == nil {
		return []*libvirtxml.Domain{domain}, nil
	}
	definition, err := c.pool.libvirt.DomainDefinition(ctx, ref)
	return []*libvirtxml.Domain{domain, definition}, err
}

func (c *comparison) compareDisks(domain *libvirtxml.Domain) {
	hw, name := HardwareOf(c.rec, c.node), domain.Name
	for _, disk := range domain.Devices.Disks {
		file, recorded, device := DiskPath(disk), hw.fileOf(disk), disk.Target.Dev
		switch {
		case !isOurs(disk) || file == recorded:
		case c.pool.isForeign(c.rec, file):
			c.add(ForeignDisk, foreignDiskError(c.rec, name, disk, recorded))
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
			if !c.pool.Has(layer) {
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

func (c *comparison) findDependentFiles(foreignBackings map[string]string) {
	var layers []string
	eachStorage(c.rec, func(node string, storage record.Storage) {
		if node == c.node.Name {
			layers = append(layers, volumesOf(c.rec, storage)...)
		}
	})
	for _, volume := range c.pool.present {
		if backing := foreignBackings[volume]; isRecorded(c.rec, backing) && slices.Contains(layers, path.Base(backing)) {
			c.add(DependentFile, fault.Invalid("%s, which virtshift did not make, stands on %s", c.rec.Path(volume), backing).
				Remedy("delete that overlay, or make it stand alone with `qemu-img rebase -b ''`"))
		}
	}
}
