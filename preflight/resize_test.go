package preflight

import (
	"testing"

	"github.com/virtshift/virtshift/cluster"
)

func TestResizingNodesThatRun(t *testing.T) {
	// resized runs every node with 8 vCPUs on the host's 4 CPUs, and then changes the masters' size.
	resized := func(change func(*cluster.Size)) func(*scene) {
		return func(s *scene) {
			s.bringUp(len(s.Plan.Nodes))
			for i := range s.libvirt.domains {
				s.libvirt.domains[i].cpus = 8
			}
			change(&s.Spec.Master)
			s.replan()
		}
	}
	memoryGiB := func(gib int64) func(*scene) { return resized(func(size *cluster.Size) { size.MemoryMiB = gib << 10 }) }
	cpus := func(count int) func(*scene) { return resized(func(size *cluster.Size) { size.CPUs = count }) }
	testFaults(t, []breakage{
		{name: "more than the host has", cause: memoryGiB(900), id: "memory", want: Fail, says: "lower memory"},
		{name: "more that fits", cause: memoryGiB(20), id: "memory", want: Pass, says: "is available"},
		{name: "less on a full host", cause: all(availableGiB(1), memoryGiB(12)), id: "memory", want: Pass},
		{name: "more than the host has", cause: cpus(300), id: "cpu", want: Fail, says: "300 vCPUs"},
		{name: "as many as before", cause: cpus(8), id: "cpu", want: Pass},
	})
}
