package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/virtshift/virtshift/internal/base/qcow2"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// RepairHeaders makes the layers of some disks stand on the layers that the record names, and returns those that did not.
// A power cut can undo a header that a merge has rewritten. No guest may be writing to the disks.
func (p *Pool) RepairHeaders(ctx context.Context, h host.Host, rec *record.State, disks []string) (repaired []string, err error) {
	for _, disk := range disks {
		for _, layer := range chain(rec, disk) {
			if rec.Layers[layer] == "" || !p.Has(layer) {
				continue
			}
			recorded := rec.Path(rec.Layers[layer])
			backing, err := p.backingOf(ctx, rec, layer)
			if err != nil {
				return nil, err
			}
			if backing == recorded || p.isSomebodyElsesFile(ctx, h, rec, backing) {
				continue
			}
			if err := rebase(ctx, p.libvirt, rec.Volume(layer), recorded); err != nil {
				return nil, err
			}
			repaired = append(repaired, layer)
		}
	}
	return repaired, nil
}

func (p *Pool) isSomebodyElsesFile(ctx context.Context, h host.Host, rec *record.State, file string) bool {
	if file == "" || !p.isForeign(rec, file) {
		return false
	}
	_, err := h.Stat(ctx, file)
	return !errors.Is(err, fs.ErrNotExist)
}

// backingOf returns the path in a volume's header, as of the pool's last refresh. It is empty if the volume stands on nothing.
func (p *Pool) backingOf(ctx context.Context, rec *record.State, volume string) (string, error) {
	description, err := p.libvirt.VolumeXML(ctx, rec.Volume(volume))
	if err != nil || description.BackingStore == nil {
		return "", err
	}
	return description.BackingStore.Path, nil
}

// capacityOf returns the size in a layer's header, which is what the guest sees. `virsh blockresize` changes that size.
func (p *Pool) capacityOf(ctx context.Context, rec *record.State, layer string) (int64, error) {
	description, err := p.libvirt.VolumeXML(ctx, rec.Volume(layer))
	if err != nil {
		return 0, err
	}
	if description.Capacity == nil {
		return 0, fmt.Errorf("libvirt gives no capacity for %s", rec.Path(layer))
	}
	return int64(description.Capacity.Value), nil
}

func rebase(ctx context.Context, libvirt Storage, layer hypervisor.Volume, backing string) error {
	start, err := libvirt.ReadVolume(ctx, layer, 0, qcow2.StartBytes)
	if err != nil {
		return err
	}
	if start, err = qcow2.Rebase(start, backing); err != nil {
		return fmt.Errorf("volume %s: %w", layer.Name, err)
	}
	return libvirt.WriteVolume(ctx, layer, start)
}
