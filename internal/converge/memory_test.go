package converge

import (
	"testing"

	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

func TestOnlyFreeMemoryThatHoldsOldDataIsClearedAndATenthStaysFree(t *testing.T) {
	for name, test := range map[string]struct{ residentMiB, freeMiB, want int64 }{
		"a page cache that was full":         {10100, 6000, 5000},
		"memory that was never touched":      {6000, 6000, 2000},
		"memory that the host has back":      {4000, 6000, 0},
		"a node that is nearly full":         {10100, 900, 0},
		"a node that the host has paged out": {1000, 6000, 0},
	} {
		if got := clearableMiB(hypervisor.Memory{AssignedMiB: 10000, ResidentMiB: test.residentMiB}, test.freeMiB); got != test.want {
			t.Errorf("%s: got %d MiB, want %d", name, got, test.want)
		}
	}
}
