package imagecache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// maxManifest is the most that nodes accept.
const maxManifest = 4 << 20

var (
	errUnknown = errors.New("the source has no such manifest")
	errUnwell  = errors.New("a download has just failed, so ask the source")
)

// manifest is an image's, or a list of images for several architectures.
type manifest struct {
	raw       []byte
	MediaType types.MediaType
	Config    v1.Descriptor
	Layers    []v1.Descriptor
	Manifests []v1.Descriptor
}

func parseManifest(raw []byte) (manifest, error) {
	m := manifest{raw: raw}
	err := json.Unmarshal(raw, &m)
	switch {
	// Only OCI's formats may leave their type out.
	case len(m.Manifests) > 0:
		m.MediaType = cmp.Or(m.MediaType, types.OCIImageIndex)
	case m.Config.Digest.Hex != "":
		m.MediaType = cmp.Or(m.MediaType, types.OCIManifestSchema1)
	case err == nil:
		err = errors.New("the manifest is of an obsolete format")
	}
	return m, err
}

func (m manifest) digest() string { return fmt.Sprintf("%x", sha256.Sum256(m.raw)) }

func (m manifest) blobs() []v1.Descriptor {
	// A list has no config, and nodes never fetch a signature's.
	if len(m.Manifests) > 0 || len(m.Layers) > 0 && strings.Contains(string(m.Layers[0].MediaType), ".cosign.") {
		return m.Layers
	}
	return append([]v1.Descriptor{m.Config}, m.Layers...)
}

// forNodes picks from a list the images that nodes would, which under KVM have the host's architecture.
func (m manifest) forNodes() []v1.Descriptor {
	return slices.DeleteFunc(slices.Clone(m.Manifests), func(d v1.Descriptor) bool { return d.Platform != nil && d.Platform.Architecture != runtime.GOARCH })
}

func (s *store) manifest(k key) (manifest, error) {
	raw, err := s.read(k)
	if err != nil {
		return manifest{}, err
	}
	return parseManifest(raw)
}

// sizeInManifests is the size that a stored manifest gives for a blob, or zero. It looks at the most recently used first.
func (s *store) sizeInManifests(blob key) int64 {
	const largestManifest = 64 << 10
	files, _ := s.files()
	for _, file := range slices.Backward(files) {
		if file.repository != blob.repository || file.bytes > largestManifest {
			continue
		}
		// Reading through the store would count as a use.
		raw, _ := os.ReadFile(s.path(file.key))
		m, err := parseManifest(raw)
		if err != nil || m.digest() != file.name {
			continue
		}
		for _, descriptor := range m.blobs() {
			if descriptor.Digest.Hex == blob.name {
				return descriptor.Size
			}
		}
	}
	return 0
}

// whole reports whether an image can be pulled with no upstream. Asking keeps its files from being dropped next.
func (s *store) whole(k key) bool {
	m, err := s.manifest(k)
	return err == nil &&
		!slices.ContainsFunc(m.blobs(), func(d v1.Descriptor) bool {
			blob := key{k.repository, d.Digest.Hex}
			return !s.use(blob, false) && !s.has(blob)
		}) &&
		!slices.ContainsFunc(m.forNodes(), func(d v1.Descriptor) bool { return !s.whole(key{k.repository, d.Digest.Hex}) })
}

// image gives a manifest if all of the image is stored, or upstream will serve the rest to this cluster.
//
// When upstream is out of reach, it also gives the manifest of an image that is partly stored. Nodes need only a part of
// some images: ostree skips the layers that the boot image has, and some operators read nothing but an image's config.
func (u upstream) image(digest string) (manifest, error) {
	k := key{u.repository, digest}
	if u.store.whole(k) {
		return u.store.manifest(k)
	}
	m, err := manifest{}, errUnwell
	if !u.refuses(refusal{repository: u.repository}) {
		m, err = u.ask("sha256:"+digest, k)
	}
	if isOutage(err) && u.maySuffice(k) {
		return u.store.manifest(k)
	}
	return m, err
}

// isOutage reports whether an error is anything but upstream's verdict on the image or the login, which a node should hear itself.
func isOutage(err error) bool {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		return answer.StatusCode != http.StatusUnauthorized && answer.StatusCode != http.StatusForbidden
	}
	return err != nil && !errors.Is(err, errUnknown)
}

// maySuffice reports whether an image's manifest is stored, and no node has lately asked in vain for one of its blobs.
// A node that needs a missing blob is thus sent to the source on its next try, which helps if it has a route that the cache lacks.
func (u upstream) maySuffice(k key) bool {
	m, err := u.store.manifest(k)
	if err != nil {
		return false
	}
	if len(m.Manifests) > 0 {
		return slices.ContainsFunc(m.Manifests, func(d v1.Descriptor) bool { return u.maySuffice(key{k.repository, d.Digest.Hex}) })
	}
	return !slices.ContainsFunc(m.blobs(), func(d v1.Descriptor) bool {
		return u.refuses(refusal{repository: k.repository, blob: d.Digest.Hex})
	})
}

// signature asks upstream first, since a tag can change, and stands in for it when it gives no answer.
func (u upstream) signature(tag string) (manifest, error) {
	pointer := key{u.repository, tag}
	m, err := manifest{}, errUnwell
	if !u.refuses(refusal{repository: u.repository}) {
		m, err = u.ask(tag, key{})
	}
	stored, _ := os.ReadFile(u.store.path(pointer))
	switch {
	case err == nil && string(stored) == m.digest():
		u.store.use(pointer, true)
	case err == nil:
		u.store.put(pointer, []byte(m.digest()))
	case errors.Is(err, errUnknown):
		_ = os.Remove(u.store.path(pointer))
	case hexDigest.Match(stored) && u.store.whole(key{u.repository, string(stored)}):
		return u.store.manifest(key{u.repository, string(stored)})
	}
	return m, err
}

// ask fetches a manifest once for all who want it now, or only confirms one that is stored.
func (u upstream) ask(identifier string, stored key) (manifest, error) {
	answer, err, _ := u.asking.Do(u.id()+identifier, func() (any, error) {
		ctx, cancel := context.WithTimeout(u.ctx, answerTimeout)
		defer cancel()
		session, err := u.session(ctx)
		if err != nil {
			return nil, err
		}
		if stored.name != "" {
			if m, err := u.store.manifest(stored); err == nil {
				return m, session.Confirm(ctx, identifier)
			}
		}
		fetched, err := session.Manifest(ctx, identifier)
		if err != nil {
			return nil, err
		}
		m, err := parseManifest(fetched.Manifest)
		if k := (key{u.repository, m.digest()}); err == nil && !u.store.use(k, false) {
			u.store.put(k, m.raw)
		}
		return m, err
	})
	if refused, ok := errors.AsType[*transport.Error](err); ok && refused.StatusCode == http.StatusNotFound {
		return manifest{}, errUnknown
	}
	if silent, ok := errors.AsType[net.Error](err); ok && silent.Timeout() {
		u.refuse(refusal{repository: u.repository}) // Each image would cost its node the same wait.
	}
	m, _ := answer.(manifest)
	return m, err
}
