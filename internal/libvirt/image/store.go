// Package image stores the base images that back the nodes' disks. A host has one libvirt volume for each distinct image, which all of
// the host's clusters and users share.
package image

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/download"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

const (
	step = "image"
	// fetchLock is held during a whole upload, and is always taken before catalogLock. catalogLock is held only briefly, so that a
	// command whose image is cached never waits for another command's download.
	fetchLock   = "images.fetch"
	catalogLock = "images.catalog"
	maxAttempts = 4
)

// Store is the image cache of one libvirt host.
type Store struct {
	Libvirt *hypervisor.Client
	Host    host.Host
	// StoragePath is where the pool's directory goes if the host has no pool yet.
	StoragePath string
	Events      cluster.Sink
	// Claim, if set, is called by Ensure while no prune can run. Claim should save the image's path in a cluster's record, which
	// protects the image from later prunes.
	Claim func(Base) error
	// KeepForCache makes Ensure protect the image from prunes until DropFromCache, although no cluster uses the image.
	KeepForCache bool
}

// Base is a complete, verified qcow2 file on the host.
type Base struct {
	Path         string
	VirtualBytes int64
	// Digest is the file's SHA-256 in hex.
	Digest string
}

// Check reports the problems that can be found in milliseconds, before Ensure runs: somebody else's pool has the pool's name, or a
// local file is missing or is not a qcow2 image. It changes nothing.
func (s Store) Check(ctx context.Context, image cluster.Image) error {
	if _, err := s.poolExists(ctx); err != nil {
		return err
	}
	src, err := newSource(image)
	if err != nil || src.url != nil {
		return err
	}
	if src.missing != nil && len(src.digests) > 0 {
		if found, err := s.readCatalog(ctx, ""); err != nil || found.withDigests(src.digests...) != nil {
			return err
		}
	}
	content, err := openContent(ctx, src, nil)
	if err != nil {
		return err
	}
	return content.close(nil)
}

// Ensure returns the base image. If the host does not have the image yet, Ensure fetches and uploads it.
func (s Store) Ensure(ctx context.Context, image cluster.Image) (Base, error) {
	src, err := newSource(image)
	if err != nil {
		return Base{}, err
	}
	s.Events.Progressf(cluster.StepWorking, step, "", "looking for %s", src.name)
	for attempt := 1; ; attempt++ {
		drops := s.Libvirt.Drops()
		base, err := s.ensure(ctx, src)
		temporary := errors.Is(err, download.ErrStartOver) ||
			s.Libvirt.Drops() != drops && !hypervisor.Unreachable(err) && !errors.Is(err, cluster.ErrInvalid)
		if err == nil || !temporary || attempt == maxAttempts || ctx.Err() != nil {
			return base, err
		}
		s.Events.Progressf(cluster.StepNote, step, "", "trying again after: %v", err)
	}
}

func (s Store) ensure(ctx context.Context, src source) (Base, error) {
	if base, found, err := s.claimCached(ctx, src); found || err != nil {
		return base, err
	}
	held, err := s.Host.TryLock(ctx, fetchLock)
	if errors.Is(err, host.ErrLocked) {
		s.Events.Progressf(cluster.StepWorking, step, "", "waiting for another virtshift command to finish its upload")
		held, err = host.Lock(ctx, s.Host, fetchLock)
	}
	if err != nil {
		return Base{}, err
	}
	defer held.Release()

	if err := s.preparePool(ctx); err != nil {
		return Base{}, err
	}
	if base, found, err := s.claimCached(ctx, src); found || err != nil {
		return base, err
	}
	return s.add(ctx, src)
}

// claimCached looks for the image on the host. If the image is there, claimCached passes it to s.Claim, which protects it from prunes.
func (s Store) claimCached(ctx context.Context, src source) (base Base, found bool, err error) {
	held, err := host.Lock(ctx, s.Host, catalogLock)
	if err != nil {
		return Base{}, false, err
	}
	defer held.Release()
	cached, err := s.readCatalog(ctx, src.key)
	if err != nil {
		return Base{}, false, err
	}
	match := cached.find(func(m *manifest) bool { return m.key == src.key })
	// A download or a missing file can be matched by its digest alone. A local file that exists is read once all the same, because it
	// may not match the digest in the config.
	if match == nil && len(src.digests) > 0 && (src.url != nil || src.missing != nil) {
		if cached, err = s.readCatalog(ctx, ""); err != nil {
			return Base{}, false, err
		}
		match = cached.withDigests(src.digests...)
	}
	if match == nil {
		return Base{}, false, nil
	}
	base, err = s.claim(ctx, cached, match, "already on the host")
	return base, true, err
}

// add stores an image whose source is not in the catalog. The caller holds fetchLock.
func (s Store) add(ctx context.Context, src source) (Base, error) {
	cached, err := s.deletePartialUploads(ctx)
	if err != nil {
		return Base{}, err
	}
	// A local file with the length of a stored image, or of that image's source, may be a copy of it. Hashing the file to find out is
	// quicker than uploading it.
	if src.url == nil && cached.hasSourceOfLength(src.length) {
		measured, err := s.read(ctx, src, "checking", discard)
		if err != nil {
			return Base{}, err
		}
		if cached.withDigests(measured.SHA256) != nil {
			return s.publish(ctx, measured)
		}
	}
	id := newID()
	uploaded, err := s.read(ctx, src, "uploading", func(content *content) error {
		if err := s.Libvirt.CreateFile(ctx, Pool, id.dataVolume().Name); err != nil {
			return err
		}
		return s.Libvirt.Upload(ctx, id.dataVolume(), content)
	})
	if err != nil {
		// If the deletion times out, the volume has no manifest, so the next upload deletes the volume.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.Libvirt.DeleteVolume(ctx, id.dataVolume())
		return Base{}, err
	}
	uploaded.id = id
	return s.publish(ctx, uploaded)
}

// publish writes the manifest that makes an upload usable. If the host already has the same bytes from another source, the manifest
// points to that image, and the upload is deleted.
func (s Store) publish(ctx context.Context, m *manifest) (Base, error) {
	held, err := host.Lock(ctx, s.Host, catalogLock)
	if err != nil {
		return Base{}, err
	}
	defer held.Release()
	cached, err := s.readCatalog(ctx, "")
	if err != nil {
		return Base{}, err
	}
	outcome := "uploaded"
	if twin := cached.withDigests(m.SHA256); twin != nil {
		if m.id != "" {
			if err := s.Libvirt.DeleteVolume(ctx, m.id.dataVolume()); err != nil {
				return Base{}, err
			}
		}
		m.id, outcome = twin.id, "already on the host"
	}
	if complete, err := m.isComplete(s.Libvirt.VolumeLength(ctx, m.id.dataVolume())); !complete {
		return Base{}, cmp.Or(err, fault.New("%w: the host's copy of %s is incomplete", download.ErrStartOver, m.Source).
			Remedy("check the free space in %s", cached.dir))
	}
	// Flush the image first, or a power cut could leave a manifest for an image that has parts missing.
	if err := host.Flush(ctx, s.Host, cached.dir); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return Base{}, err
	}
	if err := s.writeManifest(ctx, m); err != nil {
		return Base{}, err
	}
	return s.claim(ctx, cached, m, outcome)
}

func (s Store) claim(ctx context.Context, c catalog, m *manifest, outcome string) (Base, error) {
	if err := s.renewMark(ctx, c, m.id); err != nil {
		return Base{}, err
	}
	base := Base{Path: c.path(m.id), VirtualBytes: m.VirtualBytes, Digest: m.SHA256}
	if s.Claim != nil {
		if err := s.Claim(base); err != nil {
			return Base{}, err
		}
	}
	s.Events.Progressf(cluster.StepDone, step, "", "%s (%s, sha256 %.12s)", outcome, humanize.IBytes(uint64(m.Bytes)), m.SHA256)
	return base, nil
}
