package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// volumeName matches the volumes of an image. The data is in ID.qcow2, and the image counts as complete only once it also has a
// manifest ID.KEY.json, because an interrupted upload looks complete and libvirt cannot rename a volume. KEY identifies a source, and
// an image has one manifest for each source that it came from. warm.go describes the volumes that end in .warm.
var volumeName = regexp.MustCompile(`^([0-9a-f]{16})\.(?:qcow2|([0-9a-f]{16})\.json|[0-9a-f]{16}\.warm)$`)

const (
	formatVersion    = 1
	maxManifestBytes = 1 << 16
)

// imageID names an image's volumes. It is random, because the digest may be unknown when an upload starts. Its second half is a
// checksum of its first half, which tells virtshift's volumes from other volumes with similar names.
type imageID string

func newID() imageID {
	random := make([]byte, 4)
	_, _ = rand.Read(random)
	return sealID(hex.EncodeToString(random))
}

// sealID appends the checksum to the random half of an ID.
func sealID(random string) imageID { return imageID(random + shortHash(Pool.Name + random)[:8]) }

func (id imageID) dataVolume() hypervisor.Volume {
	return hypervisor.Volume{Pool: Pool.Name, Name: string(id) + ".qcow2"}
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// manifest describes a complete image and one of its sources. It is stored in the pool, so a change may need a new formatVersion.
type manifest struct {
	Version      int       `json:"version"`
	SHA256       string    `json:"sha256"`
	Bytes        int64     `json:"bytes"`
	VirtualBytes int64     `json:"virtualBytes"`
	Source       string    `json:"source"`
	SourceSHA256 string    `json:"sourceSHA256"`
	SourceBytes  int64     `json:"sourceBytes"`
	Created      time.Time `json:"created"`

	id  imageID
	key string
}

// has reports whether every given digest matches either the qcow2 file or its compressed source.
func (m *manifest) has(digests ...string) bool {
	return !slices.ContainsFunc(digests, func(digest string) bool { return digest != m.SHA256 && digest != m.SourceSHA256 })
}

// catalog is the pool's contents at one moment.
type catalog struct {
	dir string
	// stopped says that the pool exists and is inactive, so its contents are not known.
	stopped bool
	// volumes lists the names of virtshift's volumes, by image.
	volumes map[imageID][]string
	// manifests holds the manifests of the complete images.
	manifests []*manifest
}

func (c catalog) path(id imageID) string { return path.Join(c.dir, id.dataVolume().Name) }

func (c catalog) find(matches func(*manifest) bool) *manifest {
	if i := slices.IndexFunc(c.manifests, matches); i >= 0 {
		return c.manifests[i]
	}
	return nil
}

func (c catalog) withID(id imageID) *manifest {
	return c.find(func(m *manifest) bool { return m.id == id })
}

func (c catalog) withDigests(digests ...string) *manifest {
	return c.find(func(m *manifest) bool { return m.has(digests...) })
}

func (c catalog) hasSourceOfLength(length int64) bool {
	return c.find(func(m *manifest) bool { return m.SourceBytes == length || m.Bytes == length }) != nil
}

// readCatalog lists the pool's volumes, and reads the manifests that have the key onlyKey, or all manifests if onlyKey is empty. The
// catalog is empty if the pool is absent or inactive.
func (s Store) readCatalog(ctx context.Context, onlyKey string) (catalog, error) {
	c, err := s.listVolumes(ctx)
	if err != nil {
		return c, err
	}
	return s.withManifests(ctx, c, onlyKey)
}

// listVolumes returns a catalog that has no manifests yet.
func (s Store) listVolumes(ctx context.Context) (catalog, error) {
	c := catalog{volumes: map[imageID][]string{}}
	// Independent questions are asked at once, because each costs a round trip to a remote host.
	isActive := parallel.Start(func() (bool, error) { return s.Libvirt.PoolActive(ctx, Pool) })
	exists, err := s.poolExists(ctx)
	active, activeErr := isActive()
	if !exists {
		return c, err
	}
	if activeErr != nil {
		return c, fault.Ignore(activeErr, hypervisor.ErrNotFound) // Another command has just made or removed the empty pool.
	}
	if !active {
		c.stopped = true
		return c, nil
	}
	listed := parallel.Start(func() ([]string, error) { return s.Libvirt.VolumeNames(ctx, Pool) })
	pool, err := s.Libvirt.PoolXML(ctx, Pool)
	names, listErr := listed()
	if err := cmp.Or(err, listErr); err != nil {
		return c, err
	}
	c.dir = pool.Target.Path
	slices.Sort(names)
	for _, name := range names {
		if parts := volumeName.FindStringSubmatch(name); parts != nil && sealID(parts[1][:8]) == imageID(parts[1]) {
			c.volumes[imageID(parts[1])] = append(c.volumes[imageID(parts[1])], name)
		}
	}
	return c, nil
}

func (s Store) withManifests(ctx context.Context, c catalog, onlyKey string) (catalog, error) {
	var wanted []*manifest
	for _, id := range slices.Sorted(maps.Keys(c.volumes)) {
		for _, name := range c.volumes[id] {
			if key := volumeName.FindStringSubmatch(name)[2]; key != "" && (onlyKey == "" || key == onlyKey) {
				wanted = append(wanted, &manifest{id: id, key: key})
			}
		}
	}
	complete, err := parallel.Map(wanted, func(m *manifest) (bool, error) { return s.readManifest(ctx, m) })
	for i, m := range wanted {
		if complete[i] {
			c.manifests = append(c.manifests, m)
		}
	}
	return c, err
}

func (m *manifest) volume() hypervisor.Volume {
	return hypervisor.Volume{Pool: Pool.Name, Name: fmt.Sprintf("%s.%s.json", m.id, m.key)}
}

// readManifest fills m from its volume, and reports whether both the manifest and its image are complete.
func (s Store) readManifest(ctx context.Context, m *manifest) (complete bool, err error) {
	// The image can be measured meanwhile, because a manifest is made only after its image has been written.
	measured := parallel.Start(func() (int64, error) { return s.Libvirt.VolumeLength(ctx, m.id.dataVolume()) })
	text, err := s.Libvirt.ReadVolume(ctx, m.volume(), 0, maxManifestBytes)
	length, lengthErr := measured()
	if err != nil {
		return false, ignoreMissing(err)
	}
	malformed := json.Unmarshal(text, m) != nil
	if m.Version > formatVersion {
		return false, fault.New("%s in pool %s has format version %d, and this virtshift reads up to %d", m.volume().Name,
			Pool.Name, m.Version, formatVersion).
			Remedy("upgrade virtshift")
	}
	if malformed {
		return false, nil // The command that wrote the manifest was killed.
	}
	return m.isComplete(length, lengthErr)
}

// isComplete reports whether an image has the length that its manifest gives. length and err are the results of measuring the image. It
// catches an image that somebody has truncated or deleted without telling libvirt.
func (m *manifest) isComplete(length int64, err error) (bool, error) {
	return err == nil && length == m.Bytes, ignoreMissing(err)
}

func (s Store) writeManifest(ctx context.Context, m *manifest) error {
	m.Version, m.Created = formatVersion, time.Now().UTC().Truncate(time.Second)
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	// An upload does not shorten a volume, so any damaged manifest is deleted first.
	if err := s.Libvirt.DeleteVolume(ctx, m.volume()); err != nil {
		return err
	}
	if err := s.Libvirt.CreateFile(ctx, Pool, m.volume().Name); err != nil {
		return err
	}
	return s.Libvirt.WriteVolume(ctx, m.volume(), text)
}

// ignoreMissing returns nil for an error that says that a volume does not exist. If the pool still lists a deleted file, libvirt has
// no error code for that case, and passes on the system's message.
func ignoreMissing(err error) error {
	if err == nil || errors.Is(err, hypervisor.ErrNotFound) || strings.Contains(err.Error(), "No such file or directory") {
		return nil
	}
	return err
}
