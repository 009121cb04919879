package machine

import (
	"context"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
)

// changingBridge is a host whose bridge has the next list of ports each time that it is read.
type changingBridge struct {
	host.Host
	ports [][]string
}

func (h *changingBridge) ReadDir(context.Context, string) ([]string, error) {
	next := h.ports[0]
	h.ports = h.ports[1:]
	return next, nil
}

func TestANodeIsUnpluggedOnlyIfItsPortIsStillMissingAfterItsXMLWasRead(t *testing.T) {
	for name, test := range map[string]struct {
		ports     [][]string
		unplugged int
	}{
		"plugged in":         {[][]string{{"vnet7"}}, 0},
		"starting meanwhile": {[][]string{{"vnet1"}, {"vnet1", "vnet7"}}, 0},
		"unplugged":          {[][]string{{"vnet1"}, {"vnet1"}}, 1},
	} {
		rec, libvirt := demoRecord(), newFakeLibvirt()
		libvirt.live = HardwareOf(rec, master).Definition()
		libvirt.live.ID, libvirt.live.Devices.Interfaces[0].Target = new(1), &libvirtxml.DomainInterfaceTarget{Dev: "vnet7"}
		got, err := Unplugged(t.Context(), libvirt, &changingBridge{ports: test.ports}, rec, []cluster.Node{master})
		if err != nil || len(got) != test.unplugged {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
