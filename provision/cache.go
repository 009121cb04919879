package provision

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/release"
	"github.com/virtshift/virtshift/internal/service"
	"github.com/virtshift/virtshift/internal/workflow/caching"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// CacheContents is what the host's image cache holds.
type CacheContents struct {
	// Path is its directory on the libvirt host.
	Path         string             `json:"path"`
	LimitBytes   int64              `json:"limitBytes"`
	Repositories []CachedRepository `json:"repositories"`
}

// CachedRepository is what it holds of one repository.
type CachedRepository struct {
	Repository string    `json:"repository"`
	Files      int       `json:"files"`
	Bytes      int64     `json:"bytes"`
	LastUsed   time.Time `json:"lastUsed"`
}

func withService[T any](ctx context.Context, options Options, work func(*target.Connection, service.Client) (T, error)) (result T, err error) {
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return result, err
	}
	defer conn.Close()
	conn.Program = options.Program
	client, err := conn.Service(options.Events).Connect(ctx)
	if err != nil {
		return result, err
	}
	return work(conn, client)
}

// Cache describes the host's image cache.
func Cache(ctx context.Context, options Options) (CacheContents, error) {
	return withService(ctx, options, func(_ *target.Connection, client service.Client) (CacheContents, error) {
		held, err := client.Contents(ctx)
		contents := CacheContents{Path: held.Path, LimitBytes: held.LimitBytes, Repositories: []CachedRepository{}}
		for _, usage := range held.Repositories {
			contents.Repositories = append(contents.Repositories, CachedRepository(usage))
		}
		return contents, err
	})
}

// WarmCache fetches all that an install of a release downloads: its programs, its boot image and every one of its images.
// If no release is named and the directory's cluster has been upgraded, it also fetches the images of the release that runs.
func WarmCache(ctx context.Context, options Options, wanted ReleaseOptions) (Release, error) {
	return withService(ctx, options, func(conn *target.Connection, client service.Client) (Release, error) {
		p, store, err := fetchRelease(ctx, options, wanted)
		if err != nil {
			return Release{}, err
		}
		images, err := store.Images(ctx, p.Release.Image)
		if err != nil {
			return Release{}, err
		}
		if wanted.Release == "" {
			upgraded, err := upgradedImages(ctx, options, store)
			if err != nil {
				return Release{}, err
			}
			images = slices.Compact(slices.Sorted(slices.Values(slices.Concat(images, upgraded))))
		}
		if err := caching.Warm(ctx, client, images, store.Registry.Logins, options.Events); err != nil {
			return Release{}, err
		}
		bootImage, err := p.Image(ctx, options.Events)
		if err == nil {
			_, err = conn.Images(p.Spec.StoragePath, options.Events).Ensure(ctx, bootImage)
		}
		return releaseOf(store, release.Entry{Release: p.Release}), err
	})
}

// upgradedImages lists the images of the release that a cluster has been upgraded to, which a new worker pulls.
func upgradedImages(ctx context.Context, options Options, store release.Store) ([]string, error) {
	c, err := target.OpenReader(ctx, options.ref())
	if err != nil {
		return nil, nil //nolint:nilerr // A directory need not have a cluster yet.
	}
	defer c.Close()
	running := readiness.CurrentVersions(ctx, c).Running
	if running.Image == "" || running.Version == c.State.Release.Version {
		return nil, nil
	}
	return store.Images(ctx, running.Image)
}

// PruneCache removes what has been unused for so long, so with zero everything, and returns the bytes freed.
func PruneCache(ctx context.Context, options Options, unused time.Duration) (int64, error) {
	if unused < 0 {
		return 0, fault.Invalid("the age is %s", unused).Remedy("give a positive one, such as 720h")
	}
	return withService(ctx, options, func(_ *target.Connection, client service.Client) (int64, error) { return client.Prune(ctx, unused) })
}

// ServeOptions adjust Serve.
type ServeOptions struct {
	// CacheBytes limits the image cache. Zero means 60 GiB.
	CacheBytes int64
	// Background makes it end when it is idle, or when another runs already.
	Background bool
	// Log may be nil.
	Log *slog.Logger
}

// Serve runs the host service for this machine's libvirt, until ctx ends.
func Serve(ctx context.Context, serve ServeOptions) error {
	paths, err := service.FindPaths()
	if err != nil {
		return err
	}
	err = service.Run(ctx, service.Options{
		Paths: paths, CacheBytes: cmp.Or(serve.CacheBytes, service.DefaultCacheBytes), ExitWhenIdle: serve.Background,
		Log: cmp.Or(serve.Log, slog.New(slog.DiscardHandler)),
	})
	if serve.Background && errors.Is(err, service.ErrRunning) {
		return nil
	}
	return err
}
