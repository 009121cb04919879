package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/virtshift/virtshift/internal/service"
)

const (
	nodeBudgetGiB = 40
	// extraBudgetGiB is for an extra disk, which starts blank.
	extraBudgetGiB = 10
	// cacheBudgetMiB is about what the first install of a release puts in the image cache.
	cacheBudgetMiB = 20 << 10
	// lowSpaceMiB is where a cluster that has all its disks is warned.
	lowSpaceMiB = 1 << 10

	etcdSyncLimit = 10 * time.Millisecond
	probeWrites   = 16
	probeTimeout  = 2 * time.Second
)

// probeScript syncs writes the size of etcd's to a file that has lost its name,
// so that nothing can be left behind. An ordinary user cannot write to
// libvirt's directory, but any other on the same file system does as well.
const probeScript = `for dir in "$1" /var/tmp "$HOME" /tmp; do
	[ -w "$dir" ] && [ "$(stat -Lc %d "$dir")" = "$(stat -Lc %d "$1")" ] || continue
	file=$(mktemp "$dir/.virtshift-probe.XXXXXX") && exec 3>"$file" && rm "$file" || exit
	exec dd if=/dev/zero of=/proc/self/fd/3 bs=2300 count="$2" oflag=dsync 2>&1
done`

var ddSeconds = regexp.MustCompile(`copied, (\S+) s`)

// storageDir is the storage path, or its nearest parent that can be seen: libvirt makes the rest.
func (e *checker) storageDir(ctx context.Context) (string, error) {
	return e.nearestDir(ctx, e.Spec.StoragePath)
}

func (e *checker) nearestDir(ctx context.Context, dir string) (string, error) {
	for ; ; dir = path.Dir(dir) {
		_, err := e.Host.Stat(ctx, dir)
		if err == nil || dir == path.Dir(dir) || errors.Is(err, errors.ErrUnsupported) {
			return dir, err
		}
	}
}

func (e *checker) diskSpace(ctx context.Context) Result {
	dir, err := e.storageDir(ctx)
	if err != nil {
		return unknown(err)
	}
	free, err := e.Host.FreeBytes(ctx, dir)
	if err != nil {
		return unknown(err)
	}
	var neededMiB int64
	for _, node := range e.Plan.Nodes {
		if _, made := e.known().ourDomain(e.Plan.DomainName(node)); !made {
			neededMiB += min(node.DiskGiB, nodeBudgetGiB) << 10
			for _, disk := range node.Disks.Items() {
				neededMiB += min(disk.SizeGiB, extraBudgetGiB) << 10
			}
		}
	}
	const remedy = "free space there (`virtshift image prune` removes unused base images, and `virtshift cache prune` cached images), " +
		"or set storagePath in virtshift.yaml to a larger file system"
	freeMiB := int64(free >> 20)
	switch {
	case freeMiB < neededMiB:
		return fail("%s has %s free and the nodes need about %s; every guest pauses when it is full", dir, formatMiB(freeMiB), formatMiB(neededMiB)).
			remedy(remedy).onlyWarnIf(e.Assumed)
	case freeMiB < lowSpaceMiB:
		return warn("%s has only %s free; every guest pauses when it is full", dir, formatMiB(freeMiB)).remedy(remedy)
	}
	// The cache gives way to the nodes, so they are not at risk.
	if neededMiB > 0 && freeMiB < neededMiB+cacheBudgetMiB {
		if cacheMiB := e.cacheGrowthMiB(ctx, dir); freeMiB < neededMiB+cacheMiB {
			return warn("%s has %s free, the nodes need about %s and the image cache %s more; the cache will drop images as the nodes grow",
				dir, formatMiB(freeMiB), formatMiB(neededMiB), formatMiB(cacheMiB)).remedy(remedy)
		}
	}
	return pass("%s has %s free, and nodes yet to be made need about %s", dir, formatMiB(freeMiB), formatMiB(neededMiB))
}

// cacheGrowthMiB is what the image cache may add to the file system of a directory during this cluster's install.
func (e *checker) cacheGrowthMiB(ctx context.Context, dir string) int64 {
	if !e.Spec.Cache || e.Ready || e.Assumed || e.cacheHas(ctx, e.release().Image) {
		return 0
	}
	cache, err := service.CacheOf(ctx, e.Host)
	if err != nil {
		return 0
	}
	// Subvolumes of btrfs share their space and their source, but not their device number.
	sourceOf := func(dir string) string { return e.answer(ctx, "df", "--output=source,size", dir) }
	if cacheDir, _ := e.nearestDir(ctx, cache.Path); sourceOf(cacheDir) != sourceOf(dir) {
		return 0
	}
	if cache.LimitBytes == 0 {
		return cacheBudgetMiB
	}
	room := cache.LimitBytes
	for _, repository := range cache.Repositories {
		room -= repository.Bytes
	}
	return max(0, min(cacheBudgetMiB, room>>20))
}

// diskLatency judges by the mean. A true 99th percentile takes seconds to
// measure, and the worst of a few writes says more about other programs than
// about the disk.
func (e *checker) diskLatency(ctx context.Context) Result {
	dir, err := e.storageDir(ctx)
	if err != nil {
		return unknown(err)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	mean, err := e.probeDisk(ctx, dir)
	// One busy moment is no verdict.
	if err == nil && mean > etcdSyncLimit {
		if again, err := e.probeDisk(ctx, dir); err == nil {
			mean = again
		}
	}
	const remedy = "set storagePath in virtshift.yaml to a directory on an SSD, or stop what is loading the disk"
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return warn("%d synced writes to %s did not finish in %s, and etcd needs each within %s", probeWrites, dir, probeTimeout, etcdSyncLimit).remedy(remedy)
	case err != nil:
		return unknown(err)
	case mean > etcdSyncLimit:
		return warn("a synced write to %s takes %s on average, and etcd needs 99%% of them within %s", dir, mean, etcdSyncLimit).remedy(remedy)
	}
	return pass("a synced write to %s takes %s on average", dir, mean)
}

func (e *checker) probeDisk(ctx context.Context, dir string) (mean time.Duration, err error) {
	output, err := e.output(ctx, "/bin/sh", "-c", probeScript, "sh", dir, strconv.Itoa(probeWrites))
	if err != nil {
		return 0, fmt.Errorf("writing to %s: %w", dir, err)
	}
	match := ddSeconds.FindStringSubmatch(output)
	if match == nil {
		return 0, fmt.Errorf("no directory on the file system of %s takes a probe file: %w", dir, fs.ErrPermission)
	}
	seconds, err := strconv.ParseFloat(match[1], 64)
	return time.Duration(seconds * float64(time.Second) / probeWrites).Round(time.Microsecond), err
}
