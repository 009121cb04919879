package machine

import (
	"context"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// ReserveNode enters a node and its volumes in the record, which must be stored
// before Build. A worker that has lost its system disk starts afresh; any other node
// that has is an error, because its disk held the cluster's state.
func (p *Pool) ReserveNode(rec *record.State, node cluster.Node) error {
	if err := p.CheckReservable(rec, node); err != nil {
		return err
	}
	machine := rec.Machines[node.Name]
	rec.AddVolume(configVolume(node.Name))
	if p.hasLostDisk(machine) {
		machine = record.Machine{Storage: record.Storage{ExtraDisks: machine.ExtraDisks, NVRAM: machine.NVRAM}}
		for _, extra := range machine.ExtraDisks {
			if !p.Has(extra) {
				delete(rec.Layers, extra) // Build makes it blank.
			}
		}
	}
	machine.Storage = p.reserveRest(rec, node, machine.Storage)
	rec.Machines[node.Name] = machine
	return nil
}

// CheckReservable returns the error that ReserveNode would give, and changes nothing.
func (p *Pool) CheckReservable(rec *record.State, node cluster.Node) error {
	machine := rec.Machines[node.Name]
	if p.hasLostDisk(machine) && node.Role != cluster.RoleWorker {
		return fault.New("the disk of %s is gone (%s), and virtshift never rebuilds a %s on its own", node.Name, rec.Path(machine.Disk), node.Role).
			Remedy("restore a snapshot, or run `virtshift down %s` and start again", rec.Plan.Name)
	}
	config := configVolume(node.Name)
	if p.Has(config) && !slices.Contains(rec.Volumes, config) {
		return fault.New("%s is in the way of node %s and is not ours", rec.Path(config), node.Name).Remedy("move it elsewhere")
	}
	return nil
}

func (p *Pool) hasLostDisk(machine record.Machine) bool {
	return machine.Booted && !p.Has(machine.Disk)
}

// NeedsConfig reports whether Build will write a node's Ignition config. A cut
// upload looks whole, so only the config of a node that has booted is trusted.
func (p *Pool) NeedsConfig(rec *record.State, node cluster.Node) bool {
	return !rec.Machines[node.Name].Booted || !p.Has(configVolume(node.Name))
}

// Build makes what a reserved, stopped node lacks: volumes and, unless it is
// defined, a domain. It does not touch the record, so nodes can be built at once.
func (p *Pool) Build(ctx context.Context, rec *record.State, node cluster.Node, config []byte, defined bool) error {
	machine := rec.Machines[node.Name]
	if !machine.Booted {
		if err := p.deleteIfPresent(ctx, rec, machine.Disk); err != nil {
			return err
		}
		if err := p.libvirt.CreateOverlay(ctx, rec.Pool(), machine.Disk, rec.BaseImage, capacities(rec, node)[0]); err != nil {
			return err
		}
	}
	if !machine.Booted || machine.Refit {
		if err := p.fitDisks(ctx, rec, node); err != nil {
			return err
		}
	}
	if p.NeedsConfig(rec, node) {
		if err := p.writeFile(ctx, rec, configVolume(node.Name), config); err != nil {
			return err
		}
	}
	if machine.TPM != "" {
		if err := p.loadTPM(ctx, rec, node, machine.TPM); err != nil {
			return err
		}
	}
	// Somebody may have attached a device of their own to a node that has booted.
	switch {
	case !defined || !machine.Booted:
		return p.libvirt.DefineDomain(ctx, HardwareOf(rec, node).Definition())
	case machine.Refit:
		return resize(ctx, p.libvirt, rec, node)
	}
	// An interrupted save, or a save by an earlier release, may have left backing chains in the definition.
	return dropBackingChains(ctx, p.libvirt, rec, node)
}

// fitDisks makes a node's new extra disks, and grows the disks that are too small. Compare tells a lost disk from a new disk.
func (p *Pool) fitDisks(ctx context.Context, rec *record.State, node cluster.Node) (err error) {
	machine := rec.Machines[node.Name]
	for i, capacity := range capacities(rec, node) {
		switch volume := machine.AllDisks()[i]; {
		case i == 0 && !machine.Booted:
		case p.Has(volume):
			err = p.libvirt.GrowVolume(ctx, rec.Volume(volume), capacity)
		default:
			err = p.libvirt.CreateOverlay(ctx, rec.Pool(), volume, "", capacity)
		}
		if err != nil {
			break
		}
	}
	return err
}

// capacities are in the order of AllDisks. A system disk smaller than the image would cut its last partition off.
func capacities(rec *record.State, node cluster.Node) []int64 {
	bytes := []int64{max(node.DiskGiB<<30, rec.BaseImageBytes)}
	for _, disk := range node.Disks.Items() {
		bytes = append(bytes, disk.SizeGiB<<30)
	}
	return bytes
}

func (p *Pool) writeFile(ctx context.Context, rec *record.State, volume string, content []byte) error {
	if err := p.deleteIfPresent(ctx, rec, volume); err != nil {
		return err
	}
	if err := p.libvirt.CreateFile(ctx, rec.Pool(), volume); err != nil {
		return err
	}
	return p.libvirt.WriteVolume(ctx, rec.Volume(volume), content)
}

func (p *Pool) deleteIfPresent(ctx context.Context, rec *record.State, volume string) error {
	if !p.Has(volume) {
		return nil
	}
	return p.libvirt.DeleteVolume(ctx, rec.Volume(volume))
}
