package machine

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/internal/base/qcow2"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// dependent is somebody else's file or disk that reads from one of the cluster's volumes.
type dependent struct {
	// name describes the file or disk in a message.
	name  string
	layer string
}

// overlayReader follows other people's overlays down to the cluster's volumes. It is not safe for concurrent use.
type overlayReader struct {
	pool *Pool
	host host.Host
	rec  *record.State
	// poolsByDir is nil until a file has to be read through a pool.
	poolsByDir map[string]hypervisor.Pool
}

// findDependents looks at the files in the cluster's pool, and at the disks of every domain on the host.
func (r *overlayReader) findDependents(ctx context.Context) ([]dependent, error) {
	inPool, err := r.findInPool(ctx)
	if err != nil {
		return nil, err
	}
	inDomains, err := r.findInDomains(ctx)
	return append(inPool, inDomains...), err
}

func (r *overlayReader) findInPool(ctx context.Context) (found []dependent, err error) {
	for _, volume := range r.pool.present {
		if slices.Contains(r.rec.Volumes, owner(volume)) {
			continue
		}
		layer, err := r.layerUnderFile(ctx, r.rec.Path(volume))
		if err != nil {
			return nil, err
		}
		if layer != "" {
			found = append(found, dependent{r.rec.Path(volume), layer})
		}
	}
	return found, nil
}

func (r *overlayReader) findInDomains(ctx context.Context) (found []dependent, err error) {
	refs, err := r.pool.libvirt.Domains(ctx)
	if err != nil {
		return nil, err
	}
	ours := map[hypervisor.Domain]bool{}
	eachStorage(r.rec, func(node string, _ record.Storage) {
		ours[r.rec.Domain(node)], ours[r.rec.Domain(helperOf(r.rec, node))] = true, true
	})
	for _, ref := range refs {
		domains, err := readDomains(ctx, r.pool.libvirt, ref)
		if err != nil && !errors.Is(err, hypervisor.ErrDenied) {
			return nil, err
		}
		for _, disk := range disksOf(domains) {
			if ours[ref] && isOurs(disk) {
				continue
			}
			layer, err := r.layerUnderDisk(ctx, disk)
			if err != nil {
				return nil, err
			}
			if layer != "" {
				found = append(found, dependent{fmt.Sprintf("disk %s of domain %s", disk.Target.Dev, ref.Name), layer})
			}
		}
	}
	return found, nil
}

func disksOf(domains []*libvirtxml.Domain) (disks []libvirtxml.DomainDisk) {
	for _, domain := range domains {
		if domain.Devices != nil {
			disks = append(disks, domain.Devices.Disks...)
		}
	}
	return disks
}

// layerUnderDisk is topmostOwnLayer, but also reads the files' headers, since a stopped domain's XML seldom has its backing chains.
func (r *overlayReader) layerUnderDisk(ctx context.Context, disk libvirtxml.DomainDisk) (string, error) {
	if disk.Source != nil && disk.Source.Volume != nil {
		volume, err := r.pool.libvirt.VolumeXML(ctx, hypervisor.Volume{Pool: disk.Source.Volume.Pool, Name: disk.Source.Volume.Volume})
		if err != nil || volume.Target == nil {
			return "", ignoreUnreadable(ctx, err)
		}
		disk.Source = fileSource(volume.Target.Path)
	}
	if layer := topmostOwnLayer(r.rec, disk); layer != "" || disk.Driver == nil || disk.Driver.Type != "qcow2" {
		return layer, nil
	}
	files := filesOf(disk)
	return r.layerUnderFile(ctx, files[len(files)-1])
}

// layerUnderFile returns the first of the cluster's volumes in a file's backing chain. It is empty if none can be seen.
func (r *overlayReader) layerUnderFile(ctx context.Context, file string) (layer string, err error) {
	for seen := map[string]bool{}; path.IsAbs(file) && !seen[file] && len(seen) < MaxChain; {
		seen[file] = true
		if file = path.Clean(file); isRecorded(r.rec, file) {
			return path.Base(file), nil
		}
		if file, err = r.backingOf(ctx, file); err != nil {
			return "", err
		}
	}
	return "", nil
}

// backingOf returns the path in a file's header. It is empty if neither the user nor libvirt can read the header.
func (r *overlayReader) backingOf(ctx context.Context, file string) (string, error) {
	if path.Dir(file) == r.rec.PoolPath {
		backing, err := backingOf(ctx, r.pool.libvirt, r.rec.Volume(path.Base(file)))
		if errors.Is(err, hypervisor.ErrNotFound) {
			return "", nil
		}
		return backing, err
	}
	start, err := r.host.Run(ctx, host.Command{Args: []string{"head", "-c", strconv.Itoa(qcow2.StartBytes), file}})
	if err != nil {
		backing, err := r.backingInOtherPool(ctx, file)
		return backing, ignoreUnreadable(ctx, err)
	}
	backing := qcow2.Backing(start)
	if backing == "" || path.IsAbs(backing) {
		return backing, nil
	}
	return path.Join(path.Dir(file), backing), nil
}

// backingInOtherPool refreshes somebody else's pool only if the pool does not list the file yet.
func (r *overlayReader) backingInOtherPool(ctx context.Context, file string) (string, error) {
	if err := r.listPools(ctx); err != nil {
		return "", err
	}
	pool, found := r.poolsByDir[path.Dir(file)]
	if !found {
		return "", nil
	}
	volume := hypervisor.Volume{Pool: pool.Name, Name: path.Base(file)}
	backing, err := backingOf(ctx, r.pool.libvirt, volume)
	if !errors.Is(err, hypervisor.ErrNotFound) {
		return backing, err
	}
	if err := r.pool.libvirt.RefreshPool(ctx, pool); err != nil {
		return "", err
	}
	return backingOf(ctx, r.pool.libvirt, volume)
}

func (r *overlayReader) listPools(ctx context.Context) error {
	if r.poolsByDir != nil {
		return nil
	}
	pools, err := r.pool.libvirt.Pools(ctx)
	if err != nil {
		return err
	}
	r.poolsByDir = map[string]hypervisor.Pool{}
	for _, pool := range pools {
		description, err := r.pool.libvirt.PoolXML(ctx, pool)
		if ignoreUnreadable(ctx, err) != nil {
			return err
		}
		if err == nil && description.Target != nil {
			r.poolsByDir[path.Clean(description.Target.Path)] = pool
		}
	}
	return nil
}

// ignoreUnreadable keeps somebody else's stopped or broken pool from failing a command.
func ignoreUnreadable(ctx context.Context, err error) error {
	if ctx.Err() != nil || hypervisor.Unreachable(err) {
		return err
	}
	return nil
}
