package machine

import (
	"context"
	"errors"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// denyingHost refuses every helper as AppArmor does, and counts the helpers that asked to run with no profile.
type denyingHost struct {
	Libvirt
	unconfined int
}

func (h *denyingHost) StartPausedDomain(_ context.Context, domain *libvirtxml.Domain) error {
	h.unconfined += len(domain.SecLabel)
	return errors.New("Could not reopen file: Permission denied") //nolint:staticcheck // These are QEMU's words.
}

func TestImportedDisksAreNeverOpenedWithoutAProfile(t *testing.T) {
	for imageVolume, want := range map[string]int{"": 1, "image": 0} {
		rec := &record.State{ImageVolume: imageVolume, Plan: cluster.Plan{Name: "demo", Nodes: []cluster.Node{{Name: "master-0"}}}}
		host := &denyingHost{}
		err := Merge{Node: "master-0", Top: "top", Base: "base"}.commitInHelper(t.Context(), host, rec)
		if err == nil || host.unconfined != want {
			t.Errorf("with the image volume %q, %d helpers ran with no profile, and the error was %v", imageVolume, host.unconfined, err)
		}
	}
}
