package machine

import (
	"context"
	"fmt"
	"path"
	"regexp"

	"github.com/virtshift/virtshift/internal/base/qcow2"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// RepairHeaders rewrites the headers that a power cut or an interrupted merge has left wrong in some disks, and returns those layers.
// It keeps every other header, since the layer's data may depend on it. No guest may be writing to the disks.
func (p *Pool) RepairHeaders(ctx context.Context, rec *record.State, disks []string) (repaired []string, err error) {
	for _, disk := range disks {
		for _, layer := range chain(rec, disk) {
			if rec.Layers[layer] == "" || !p.Has(layer) {
				continue
			}
			recorded := rec.Path(rec.Layers[layer])
			backing, err := backingOf(ctx, p.libvirt, rec.Volume(layer))
			if err != nil {
				return nil, err
			}
			if backing == recorded || !p.isLeftByMerge(rec, layer, backing) {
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

// layerName matches the names that reserveName gives to layers, and captures the node.
var layerName = regexp.MustCompile(`^(.+?)(?:-disk\d)?(?:\.\d+)?\.qcow2$`)

// isLeftByMerge reports whether a header names another layer of the same node. A merge has deleted that layer,
// whose name a later layer may have taken, or was about to put that layer in the record.
func (p *Pool) isLeftByMerge(rec *record.State, layer, backing string) bool {
	if rec.Layers[layer] == "" || path.Dir(backing) != rec.PoolPath || p.isForeign(rec, backing) {
		return false
	}
	own, named := layerName.FindStringSubmatch(layer), layerName.FindStringSubmatch(path.Base(backing))
	return own != nil && named != nil && own[1] == named[1]
}

// backingOf returns the path in a volume's header, as of the pool's last refresh. It is empty if the volume stands on nothing.
func backingOf(ctx context.Context, libvirt Storage, volume hypervisor.Volume) (string, error) {
	description, err := libvirt.VolumeXML(ctx, volume)
	if err != nil || description.BackingStore == nil || description.BackingStore.Path == "" {
		return "", err
	}
	return path.Clean(description.BackingStore.Path), nil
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
