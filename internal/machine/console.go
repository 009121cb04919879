package machine

import (
	"context"

	"github.com/virtshift/virtshift/internal/hypervisor"
	"github.com/virtshift/virtshift/internal/record"
)

// ConsoleLog follows what a node writes to its serial console since it was
// powered on. It reads through libvirt, since the file is root's.
type ConsoleLog struct {
	libvirt *hypervisor.Client
	pool    hypervisor.Pool
	volume  hypervisor.Volume
	offset  int64
}

// NewConsoleLog starts at the beginning of the log.
func NewConsoleLog(libvirt *hypervisor.Client, rec *record.Record, node string) *ConsoleLog {
	return &ConsoleLog{libvirt: libvirt, pool: rec.Pool(), volume: rec.Volume(consoleVolume(node))}
}

// Next returns what was written since the last call. When that is nothing, it costs one cheap call.
func (l *ConsoleLog) Next(ctx context.Context) ([]byte, error) {
	length, err := l.libvirt.VolumeLength(ctx, l.volume)
	if err != nil {
		return nil, err
	}
	var rolled []byte
	if length < l.offset {
		rolled, l.offset = l.restOfRolledLog(ctx), 0
	}
	text, err := l.libvirt.ReadVolume(ctx, l.volume, l.offset, length-l.offset)
	l.offset += int64(len(text))
	return append(rolled, text...), err
}

// restOfRolledLog reads what we had not yet seen when virtlogd, at 2 MiB,
// renamed the log and began another. Losing it is no reason to stop following.
func (l *ConsoleLog) restOfRolledLog(ctx context.Context) []byte {
	previous := hypervisor.Volume{Pool: l.volume.Pool, Name: l.volume.Name + ".0"}
	_ = l.libvirt.RefreshPool(ctx, l.pool)
	length, _ := l.libvirt.VolumeLength(ctx, previous)
	text, _ := l.libvirt.ReadVolume(ctx, previous, l.offset, length-l.offset)
	return text
}
