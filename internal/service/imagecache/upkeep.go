package imagecache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/virtshift/virtshift/internal/base/registry"
)

// Usage is what the cache holds of one repository.
type Usage struct {
	Repository string    `json:"repository"`
	Files      int       `json:"files"`
	Bytes      int64     `json:"bytes"`
	LastUsed   time.Time `json:"lastUsed"`
}

// Usage is sorted by repository.
func (c *Cache) Usage() []Usage {
	usage := []Usage{}
	files, _ := c.store.files()
	slices.SortStableFunc(files, func(a, b storedFile) int { return strings.Compare(a.repository, b.repository) })
	for _, file := range files {
		if len(usage) == 0 || usage[len(usage)-1].Repository != file.repository {
			usage = append(usage, Usage{Repository: file.repository})
		}
		last := &usage[len(usage)-1]
		last.Files, last.Bytes, last.LastUsed = last.Files+1, last.Bytes+file.bytes, file.used
	}
	return usage
}

// Prune removes what has not been used since a time, and returns the bytes freed.
func (c *Cache) Prune(since time.Time) (freed int64) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	files, _ := c.store.files()
	for _, file := range files {
		if file.used.Before(since) && c.store.remove(file) {
			freed += file.bytes
		}
	}
	return freed
}

// Trim removes the least recently used files while the cache is over its limit, or others have nearly filled its disk.
func (c *Cache) Trim() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	files, stored, room, err := c.store.room()
	if err != nil {
		c.log.Warn("cannot tell how full the cache's disk is", "reason", err)
		return
	}
	c.store.evict(files, stored-room)
}

func keyOf(image string) (key, error) {
	reference, err := name.NewDigest(image)
	if err != nil {
		return key{}, err
	}
	return key{reference.Context().Name(), strings.TrimPrefix(reference.DigestStr(), "sha256:")}, nil
}

// Holds reports whether an image that is named by its digest can be pulled with no upstream.
func (c *Cache) Holds(image string) bool {
	k, err := keyOf(image)
	return err == nil && c.store.whole(k)
}

// HeldIn is Holds for the directory of a cache that does not run.
func HeldIn(dir, image string) bool {
	return (&Cache{store: &store{dir: dir, checked: map[key]check{}}}).Holds(image)
}

// Warm stores an image that is named by its digest, with its signature if it has one.
func (c *Cache) Warm(ctx context.Context, image string, logins registry.Logins) error {
	k, err := keyOf(image)
	if err != nil {
		return err
	}
	return upstream{c, k.repository, logins}.warm(ctx, k.name)
}

func (u upstream) warm(ctx context.Context, digest string) error {
	m, err := u.ask("sha256:"+digest, key{u.repository, digest})
	if err == nil {
		err = u.warmBlobs(ctx, m)
	}
	for _, child := range m.forNodes() {
		if err == nil {
			err = u.warm(ctx, child.Digest.Hex)
		}
	}
	if err != nil {
		return err
	}
	signature, err := u.signature("sha256-" + digest + ".sig")
	if errors.Is(err, errUnknown) {
		return nil
	}
	return cmp.Or(err, u.warmBlobs(ctx, signature))
}

func (u upstream) warmBlobs(ctx context.Context, m manifest) error {
	for _, descriptor := range m.blobs() {
		if descriptor.Digest.Hex == "" {
			continue
		}
		blob, err := u.blob(ctx, descriptor.Digest.Hex)
		if err != nil {
			return err
		}
		if growing, ok := blob.(*follower); ok {
			var state fillState
			state, err = growing.fill.await(ctx, func(fillState) bool { return false })
			err = cmp.Or(err, state.err)
		}
		if err := errors.Join(err, blob.Close()); err != nil {
			return err
		}
	}
	return nil
}
