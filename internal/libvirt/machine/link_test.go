package machine

import (
	"context"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/hosts"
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

func withMasterOnPort(port string) *fakeLibvirt {
	libvirt := newFakeLibvirt()
	libvirt.live = HardwareOf(demoRecord(), master).Definition()
	libvirt.live.ID, libvirt.live.Devices.Interfaces[0].Target = new(1), &libvirtxml.DomainInterfaceTarget{Dev: port}
	return libvirt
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
		h := &changingBridge{ports: test.ports}
		got, err := Unplugged(t.Context(), withMasterOnPort("vnet7"), h, demoRecord(), []cluster.Node{master})
		if err != nil || len(got) != test.unplugged {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestABridgeIsReadAgainOnlyIfTheKnownPortsLackANodesPort(t *testing.T) {
	rec := demoRecord()
	linkOn := func(bridge string) string { return `[{}, {"ifname": "vnet7", "master": "` + bridge + `"}]` }
	for name, test := range map[string]struct {
		links     string
		ports     [][]string
		unplugged int
	}{
		"plugged in":             {linkOn(rec.Plan.Network.Bridge), nil, 0},
		"on another bridge":      {linkOn("virbr0"), [][]string{{}}, 1},
		"ip has printed no JSON": {"", [][]string{{"vnet7"}}, 0},
	} {
		h := &changingBridge{&hosts.Host{Commands: map[string]string{"ip -json link show type bridge_slave": test.links}}, test.ports}
		known := func() BridgePorts { return AllPorts(t.Context(), h) }
		got, err := UnpluggedGiven(t.Context(), withMasterOnPort("vnet7"), h, rec, []cluster.Node{master}, known)
		if err != nil || len(got) != test.unplugged || len(h.ports) > 0 {
			t.Errorf("%s: got %v, %v, with %d reads of the bridge left", name, got, err, len(h.ports))
		}
	}
}
