package provision

import (
	"context"
	"time"

	"github.com/virtshift/virtshift/internal/base/download"
	"github.com/virtshift/virtshift/internal/libvirt/image"
)

// Image is a base image on the libvirt host.
type Image struct {
	// SHA256 is the qcow2 file's. It is empty, like Source, unless the image is complete.
	SHA256 string `json:"sha256"`
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	Source string `json:"source"`
	// Complete is false for an upload that is running or was cut.
	Complete bool      `json:"complete"`
	Created  time.Time `json:"created,omitzero"`
	// UsedBy names the clusters, domains and volumes that need the image.
	UsedBy []string `json:"usedBy"`
}

// Pruning is what PruneImages did.
type Pruning struct {
	Removed []Image `json:"removed"`
	// Kept are the images in use.
	Kept []Image `json:"kept"`
	// FreedBytes includes this machine's partial downloads.
	FreedBytes int64 `json:"freedBytes"`
}

// PruneResult is the plainer name of Pruning.
type PruneResult = Pruning

// Images lists the host's base images, the oldest first.
func Images(ctx context.Context, options Options) ([]Image, error) {
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	entries, err := conn.Images("", nil).List(ctx)
	images := []Image{}
	for _, entry := range entries {
		images = append(images, imageOf(entry))
	}
	return images, err
}

// PruneImages removes the base images that nothing uses, and this machine's
// partial downloads. If there is any of either, confirm is asked first, unless
// it is nil; its error ends the call with nothing changed.
func PruneImages(ctx context.Context, options Options, confirm func(images int, bytes int64) error) (Pruning, error) {
	pruning := Pruning{Removed: []Image{}, Kept: []Image{}}
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return pruning, err
	}
	defer conn.Close()
	store := conn.Images("", nil)
	entries, err := store.List(ctx)
	if err != nil {
		return pruning, err
	}
	var unused []string
	bytes := download.PartialBytes()
	for _, entry := range entries {
		if len(entry.UsedBy) > 0 {
			pruning.Kept = append(pruning.Kept, imageOf(entry))
		} else {
			unused, bytes = append(unused, entry.Path), bytes+entry.Bytes
		}
	}
	if len(unused) == 0 && bytes == 0 {
		return pruning, nil
	}
	if confirm != nil {
		if err := confirm(len(unused), bytes); err != nil {
			return pruning, err
		}
	}
	pruning.FreedBytes = download.RemovePartial("")
	removed, err := store.Prune(ctx, unused)
	for _, entry := range removed {
		pruning.Removed, pruning.FreedBytes = append(pruning.Removed, imageOf(entry)), pruning.FreedBytes+entry.Bytes
	}
	return pruning, err
}

func imageOf(entry image.Entry) Image {
	return Image{
		SHA256: entry.Digest, Path: entry.Path, Bytes: entry.Bytes, Source: entry.Source,
		Complete: entry.Complete, Created: entry.Created, UsedBy: append([]string{}, entry.UsedBy...),
	}
}
