package machine

import (
	"context"
	"errors"
	"fmt"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// MaxChain is how many files libvirt allows in a disk's backing chain, the base image included.
const MaxChain = 200

// ChainLength counts the files under a node, the base image included.
func ChainLength(rec *record.State, node string) int {
	return len(chain(rec, rec.Machines[node].Disk)) + 1
}

// Layer is a saved node, and the new volumes on which it goes on from there.
type Layer struct {
	record.SnapshotNode
	Next record.Storage
}

// ErrMemory matches the errors of a restore that concern only a node's saved memory, so its disks can still be restored.
var ErrMemory = errors.New("the saved memory cannot be loaded")

// ReserveSave records the volumes for freezing a node's present disks.
func (p *Pool) ReserveSave(rec *record.State, node cluster.Node, withMemory bool) Layer {
	now := storageOf(rec, node)
	saved := record.SnapshotNode{Node: node, Storage: p.reserveRest(rec, node, record.Storage{Disk: now.Disk, ExtraDisks: now.ExtraDisks})}
	if withMemory {
		saved.Memory = p.reserveName(rec, node.Name, ".memory")
	} else if rec.Plan.TPM {
		saved.TPM = p.reserveName(rec, node.Name, ".tpm")
	}
	return p.reserveLayer(rec, saved, record.Storage{NVRAM: now.NVRAM, TPM: now.TPM})
}

// ReserveRestore records the volumes for returning to a saved node.
func (p *Pool) ReserveRestore(rec *record.State, saved record.SnapshotNode) Layer {
	return p.reserveLayer(rec, saved, record.Storage{TPM: saved.TPM})
}

func (p *Pool) reserveLayer(rec *record.State, saved record.SnapshotNode, kept record.Storage) Layer {
	layer := Layer{SnapshotNode: saved, Next: p.reserveRest(rec, saved.Node, kept)}
	if rec.Layers == nil {
		rec.Layers = map[string]string{}
	}
	for i, frozen := range saved.AllDisks() {
		rec.Layers[layer.Next.AllDisks()[i]] = frozen
	}
	return layer
}

// CreateLayer makes a layer's volumes, or those that it lacks.
func (p *Pool) CreateLayer(ctx context.Context, rec *record.State, layer Layer) error {
	for _, file := range []string{layer.Memory, configVolume(layer.Name)} {
		if file != "" && !p.Has(file) {
			if err := p.libvirt.CreateFile(ctx, rec.Pool(), file); err != nil {
				return err
			}
		}
	}
	// In a save, it is the snapshot that gets the copy.
	if p.Has(layer.NVRAM) {
		if err := p.copyFile(ctx, rec.Volume(layer.NVRAM), rec.Pool(), layer.Next.NVRAM); err != nil {
			return err
		}
	}
	for i, frozen := range layer.AllDisks() {
		capacity, err := p.capacityOf(ctx, rec, frozen)
		if err != nil {
			return err
		}
		if err := p.libvirt.CreateOverlay(ctx, rec.Pool(), layer.Next.AllDisks()[i], rec.Path(frozen), capacity); err != nil {
			return err
		}
	}
	return nil
}

// Save moves a paused or stopped node onto the layer's overlays, writing its
// memory out if the layer has a place for it. It returns what the snapshot holds.
func (p *Pool) Save(ctx context.Context, rec *record.State, layer Layer) (saved record.SnapshotNode, err error) {
	saved = layer.SnapshotNode
	if saved.NVRAM != "" {
		err = p.copyFile(ctx, rec.Volume(layer.Next.NVRAM), rec.Pool(), saved.NVRAM)
	}
	if err == nil && saved.TPM != "" {
		err = p.saveTPM(ctx, rec, saved.Node, saved.TPM)
	}
	if err != nil {
		return saved, err
	}
	if layer.Memory == "" {
		return saved, moveToVolumes(ctx, p.libvirt, rec, layer.Node, layer.Next)
	}
	hw := hardwareOn(rec, layer.Node, layer.Next)
	domain := hw.Domain
	live, err := p.libvirt.DomainXML(ctx, domain)
	if err != nil {
		return saved, err
	}
	if err := checkOnOwnVolumes(rec, layer.Node, live); err != nil {
		return saved, err
	}
	var disks []libvirtxml.DomainSnapshotDisk
	for _, disk := range live.Devices.Disks {
		entry := libvirtxml.DomainSnapshotDisk{Name: disk.Target.Dev, Snapshot: "no"}
		if overlay := hw.fileOf(disk); overlay != "" {
			entry.Snapshot, entry.Source = "external", fileSource(overlay)
			entry.Driver = &libvirtxml.DomainDiskDriver{Type: "qcow2"}
		}
		disks = append(disks, entry)
	}
	err = p.libvirt.Snapshot(ctx, domain, &libvirtxml.DomainSnapshot{
		Memory: &libvirtxml.DomainSnapshotMemory{Snapshot: "external", File: rec.Path(layer.Memory)},
		Disks:  &libvirtxml.DomainSnapshotDisks{Disks: disks},
	})
	if err != nil {
		return saved, err
	}
	if err := dropBackingChains(ctx, p.libvirt, rec, layer.Node); err != nil {
		return saved, err
	}
	saved.MemoryBytes, err = p.libvirt.VolumeLength(ctx, rec.Volume(layer.Memory))
	return saved, err
}

// CheckSaved makes sure that a saved node's volumes are whole. It returns the
// domain that a restore would run: the saved one, or with no memory the one that is defined.
func (p *Pool) CheckSaved(ctx context.Context, rec *record.State, saved record.SnapshotNode) (*libvirtxml.Domain, error) {
	for _, volume := range volumesOf(rec, saved.Storage) {
		if volume != "" && !p.Has(volume) {
			return nil, fmt.Errorf("%s is gone", rec.Path(volume))
		}
	}
	if saved.Memory == "" {
		return definitionOf(ctx, p.libvirt, rec, saved.Node, nil)
	}
	domain, err := p.checkMemory(ctx, rec, saved)
	if err != nil {
		return nil, fault.Mark(err, ErrMemory)
	}
	return domain, nil
}

func (p *Pool) checkMemory(ctx context.Context, rec *record.State, saved record.SnapshotNode) (*libvirtxml.Domain, error) {
	if !p.Has(saved.Memory) {
		return nil, fmt.Errorf("%s is gone", rec.Path(saved.Memory))
	}
	length, err := p.libvirt.VolumeLength(ctx, rec.Volume(saved.Memory))
	if err != nil {
		return nil, err
	}
	if length < saved.MemoryBytes {
		return nil, fmt.Errorf("%s is cut short: it has %d bytes of %d", rec.Path(saved.Memory), length, saved.MemoryBytes)
	}
	return p.libvirt.SavedDomainXML(ctx, rec.Path(saved.Memory))
}

// Restore puts a stopped or undefined node on the layer's overlay, and loads
// its saved memory, if any, paused. saved is from CheckSaved. libvirt before
// 9.9 cannot revert an external snapshot itself.
func (p *Pool) Restore(ctx context.Context, rec *record.State, layer Layer, saved *libvirtxml.Domain) error {
	if err := Redefine(ctx, p.libvirt, rec, layer.Node, layer.Next, AttachedDisks(saved)); err != nil || layer.Memory == "" {
		return err
	}
	hardwareOn(rec, layer.Node, layer.Next).setVolumes(saved)
	if err := p.libvirt.RestorePaused(ctx, rec.Path(layer.Memory), saved); err != nil {
		return fault.Mark(err, ErrMemory)
	}
	return nil
}
