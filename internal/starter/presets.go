package starter

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/virtshift/virtshift/internal/host"
)

// Preset is a common shape of cluster.
type Preset struct {
	Name             string
	Masters, Workers int
	// MemoryGiB is the least that it runs in: default sizes, a small bootstrap, and workers deferred.
	MemoryGiB int64
}

// Presets are in order of size.
var Presets = []Preset{{"single", 1, 0, 24}, {"compact", 3, 0, 56}, {"standard", 3, 2, 64}}

var availableLine = regexp.MustCompile(`(?m)^MemAvailable:\s*(\d+) kB`)

// AvailableGiB is the memory that the host behind a libvirt URI can give to guests.
func AvailableGiB(ctx context.Context, uri string) (int64, error) {
	h, err := host.Open(ctx, uri)
	if err != nil {
		return 0, err
	}
	defer h.Close()
	meminfo, err := h.ReadFile(ctx, "/proc/meminfo")
	if err != nil {
		return 0, err
	}
	match := availableLine.FindSubmatch(meminfo)
	if match == nil {
		return 0, errors.New("/proc/meminfo has no MemAvailable")
	}
	kib, err := strconv.ParseInt(string(match[1]), 10, 64)
	return kib >> 20, err
}

// Advise says which presets fit in so much memory.
func Advise(availableGiB int64) string {
	verdict := "no preset fits; free some, or set smaller sizes in virtshift.yaml"
	var needs []string
	for _, preset := range Presets {
		needs = append(needs, fmt.Sprintf("%s needs %d GiB", preset.Name, preset.MemoryGiB))
		if preset.MemoryGiB <= availableGiB {
			verdict = "the largest preset that fits is " + preset.Name
		}
	}
	return fmt.Sprintf("the host has %d GiB of memory available (%s), so %s", availableGiB, strings.Join(needs, ", "), verdict)
}
