package transfer

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"regexp"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/base/qcow2"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// segmentBytes is how much of a volume is held in memory, so that it can be sent again if libvirt restarts.
const segmentBytes = 16 << 20

// uploadVolumes reads the rest of the file, and returns once the volumes are on disk.
func (f *File) uploadVolumes(ctx context.Context, l *target.Locked) error {
	state, total := l.Record.State(), f.manifest.VolumeBytes
	err := converge.RetryOnReconnect(ctx, l.Cluster, func() error {
		if _, err := machine.OpenPool(ctx, l.Libvirt, state); err != nil {
			return err
		}
		return checkPoolSpace(ctx, l, f.manifest.AllocatedBytes)
	})
	if err != nil {
		return err
	}
	// An export of an earlier release does not say how much of its volumes is holes.
	up := uploader{Locked: l, watchSpace: f.manifest.AllocatedBytes == 0 && checkPoolSpace(ctx, l, total) != nil}
	var done int64
	for _, part := range append([]machine.Part{{Role: imageRole, Volume: state.ImageVolume, Disk: true}}, machine.Parts(state)...) {
		l.Events.Progressf(cluster.StepWorking, "import", "", "%s of %s read", humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total)))
		start, length, err := f.startOf(ctx, part)
		if err != nil {
			return err
		}
		if length > total-done {
			return f.archive.damaged("its volumes are larger than %s says", manifestMember)
		}
		if err := up.upload(ctx, part.Volume, io.MultiReader(bytes.NewReader(start), f.archive), length); err != nil {
			return err
		}
		done += length
	}
	if _, err := parallel.WithContext(ctx, func() (any, error) { return nil, f.verifyVolumes() }); err != nil {
		return err
	}
	if err := converge.FlushPool(ctx, l.Cluster); err != nil {
		return err
	}
	l.Events.Progressf(cluster.StepDone, "import", "", "read %s of disks, and their checksums match", humanize.IBytes(uint64(done)))
	return nil
}

// uploader makes volumes in a cluster's pool.
type uploader struct {
	*target.Locked
	// watchSpace has the pool's free space checked before each segment.
	watchSpace bool
}

// upload makes a volume with holes in place of zeros. It reads one segment while it sends the segment before.
func (u uploader) upload(ctx context.Context, name string, content io.Reader, length int64) error {
	state := u.Record.State()
	if err := converge.RetryOnReconnect(ctx, u.Cluster, func() error { return u.Libvirt.CreateFile(ctx, state.Pool(), name) }); err != nil {
		return err
	}
	var sending errgroup.Group
	buffers := [2][]byte{make([]byte, min(length, segmentBytes)), make([]byte, min(length, segmentBytes))}
	for offset := int64(0); offset < length; offset += segmentBytes {
		segment := buffers[offset/segmentBytes%2][:min(length-offset, segmentBytes)]
		// A read cannot be cancelled, so a pipe that has stalled would otherwise block this command for ever.
		_, readErr := parallel.WithContext(ctx, func() (int, error) { return io.ReadFull(content, segment) })
		if err := cmp.Or(sending.Wait(), readErr); err != nil {
			return err
		}
		sending.Go(func() error { return u.send(ctx, state.Volume(name), offset, segment) })
	}
	return sending.Wait()
}

func (u uploader) send(ctx context.Context, volume hypervisor.Volume, offset int64, segment []byte) error {
	return converge.RetryOnReconnect(ctx, u.Cluster, func() error {
		if u.watchSpace {
			if err := checkPoolSpace(ctx, u.Locked, hypervisor.DataBytes(segment)); err != nil {
				return err
			}
		}
		return u.Conn.Libvirt.AppendSparse(ctx, volume, offset, segment)
	})
}

// otherImage matches the formats besides qcow2 whose backing file libvirt looks up when it lists a pool.
var otherImage = regexp.MustCompile(`^(QED\x00|KDMV|OOOM)`)

// startOf moves to a part and gives it a header of ours, so that no byte of the file says what QEMU opens.
func (f *File) startOf(ctx context.Context, part machine.Part) (start []byte, length int64, err error) {
	if length, err = parallel.WithContext(ctx, func() (int64, error) { return f.archive.expect(volumesPrefix + part.Role) }); err != nil {
		return nil, 0, err
	}
	start, err = parallel.WithContext(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(f.archive, qcow2.StartBytes)) })
	if otherImage.Match(start) {
		return nil, 0, f.archive.damaged("%s is a disk image of another kind", part.Role)
	}
	// Fedora keeps UEFI's variables in qcow2 too.
	if err == nil && (part.Disk || qcow2.Is(start)) {
		if start, err = qcow2.Rebase(start, part.Backing); err != nil {
			err = f.archive.damaged("%s: %w", part.Role, err)
		}
	}
	return start, length, err
}

func (f *File) verifyVolumes() error {
	if _, err := f.archive.expect(volumesSums); err != nil {
		return err
	}
	if err := f.archive.verify(); err != nil {
		return err
	}
	return f.archive.end()
}

// fitFirmware drops UEFI's variables where this host has another build of it, which could not read them.
func (f *File) fitFirmware(ctx context.Context, l *target.Locked) error {
	state := l.Record.State()
	if !state.Plan.Firmware.IsUEFI() {
		return nil
	}
	return parallel.Each(state.Plan.Nodes, func(node cluster.Node) error {
		storage := state.Machines[node.Name].Storage
		if err := machine.Redefine(ctx, l.Libvirt, state, node, storage, nil); err != nil {
			return err
		}
		template, err := machine.NVRAMTemplate(ctx, l.Libvirt, state, node)
		if err != nil || template == f.manifest.NVRAMTemplate {
			return err
		}
		l.Events.Progressf(cluster.StepNote, "import", node.Name, "its UEFI variables start afresh, since this host may have another build of the firmware")
		return l.Libvirt.DeleteVolume(ctx, state.Volume(storage.NVRAM))
	})
}
