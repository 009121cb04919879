package network

import (
	"testing"

	"github.com/virtshift/virtshift/fixtures/hosts"
)

func TestADNSMasqHasDiedOnlyIfBothItsSocketAndItsProcessAreGone(t *testing.T) {
	sockets := func(address string) map[string]string {
		return map[string]string{"ss -Hlnu sport = :53": "UNCONN 0 0 " + address + ":53 0.0.0.0:*\n"}
	}
	process := func(name string) map[string]string {
		return map[string]string{"/run/libvirt/network/demo.pid": "7\n", "/proc/7/comm": name + "\n"}
	}
	for name, test := range map[string]struct {
		host       hosts.Host
		ownGateway bool
		died       bool
	}{
		"it listens, and its process is hidden":  {host: hosts.Host{Commands: sockets("192.168.126.1")}},
		"it started after the sockets were read": {host: hosts.Host{Commands: sockets("127.0.0.53"), Files: process("dnsmasq")}},
		"the sockets cannot be read":             {},
		"a copy has no dnsmasq":                  {host: hosts.Host{Commands: sockets("127.0.0.53")}, ownGateway: true},
		"only a similar address listens":         {host: hosts.Host{Commands: sockets("192.168.126.10")}, died: true},
		"another program has its process ID":     {host: hosts.Host{Commands: sockets("127.0.0.53"), Files: process("bash")}, died: true},
	} {
		plan := planWith(t, 1)
		plan.Network.OwnGateway = test.ownGateway
		if died := ListDNSListeners(t.Context(), &test.host).DNSMasqHasDied(t.Context(), &test.host, plan); died != test.died {
			t.Errorf("%s: got %t, want %t", name, died, test.died)
		}
	}
}
