package cluster

import (
	"fmt"
)

const (
	smallBootstrapMiB = 8 * mibPerGiB
	loneMasterCPUs    = 8
)

// Capacity is what a host can give to a cluster. Zero means unknown.
type Capacity struct {
	MemoryMiB int64
	CPUs      int
}

// Fit bends default sizes to the host, with a note for each change. A size that the user set stays.
func (s *Spec) Fit(host Capacity) {
	if s.source == nil {
		return
	}
	if !s.source.bootstrapMemorySet && s.gainsFromSmallBootstrap(host.MemoryMiB) {
		s.Bootstrap.MemoryMiB = smallBootstrapMiB
		s.Notes = append(s.Notes, fmt.Sprintf("bootstrap gets %d GiB of memory, so that the cluster fits this host; set bootstrap.memory to choose", smallBootstrapMiB/mibPerGiB))
	}
	if !s.source.masterCPUsSet && s.Masters == 1 && s.Master.CPUs < loneMasterCPUs && host.CPUs >= loneMasterCPUs {
		s.Master.CPUs = loneMasterCPUs
		s.Notes = append(s.Notes, fmt.Sprintf("the lone master gets %d vCPUs, since this host has them; set master.cpus to choose", loneMasterCPUs))
	}
}

// gainsFromSmallBootstrap reports whether only a small bootstrap lets the
// cluster fit: all at once, or failing that with the workers deferred.
func (s *Spec) gainsFromSmallBootstrap(availableMiB int64) bool {
	spare := availableMiB - int64(s.Masters)*s.Master.MemoryMiB
	workers := int64(s.Workers) * s.Worker.MemoryMiB
	onlySmallFits := func(room int64) bool { return smallBootstrapMiB <= room && room < s.Bootstrap.MemoryMiB }
	return onlySmallFits(spare-workers) || (workers <= spare && onlySmallFits(spare))
}
