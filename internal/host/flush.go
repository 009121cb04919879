package host

import (
	"context"
	"fmt"
)

// flushScript syncs one file system by way of its mount point, since libvirt's directories cannot be opened by an ordinary user.
// If the mount point cannot be opened either, it syncs every file system.
const flushScript = `mount=$(stat -Lc %m -- "$1") && [ -r "$mount" ] || exec sync
exec sync -f -- "$mount"`

// Flush returns once all that has been written to the file system of a directory is on disk. libvirt never syncs an upload.
// The error matches errors.ErrUnsupported if the host is reached only by libvirt's own port.
func Flush(ctx context.Context, h Host, dir string) error {
	if _, err := h.Run(ctx, Command{Args: []string{"sh", "-c", flushScript, "flush", dir}}); err != nil {
		return fmt.Errorf("writing %s to disk: %w", dir, err)
	}
	return nil
}
