package preflight

import (
	"testing"

	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

func TestNetworkFilters(t *testing.T) {
	const id = "nwfilter"
	noDriver := func(s *scene) { s.libvirt.filterErr = hypervisor.ErrNoFilters }
	noEbtables := func(s *scene) { delete(s.Commands, "ebtables --version") }
	noModule := all(file("/proc/sys/kernel/osrelease", "6.12\n"), command("modprobe", "!modprobe: FATAL: Module ebt_ip not found"))
	lowPorts := file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "80\n")
	testFaults(t, []breakage{
		{name: "no driver", cause: noDriver, id: id, want: Fail, says: "libvirt-daemon-system, then sudo systemctl restart libvirtd"},
		{name: "no daemon", on: "fedora", cause: noDriver, id: id, want: Fail, says: "dnf install libvirt-daemon-driver-nwfilter"},
		{
			name: "daemon down", on: "fedora", cause: all(noDriver, file("/usr/lib/systemd/system/virtnwfilterd.socket", "")),
			id: id, want: Fail, fix: "systemctl enable --now virtnwfilterd.socket",
		},
		{name: "no ebtables", on: "rhel", cause: noEbtables, id: id, want: Fail, says: "dnf install iptables-nft"},
		{
			name: "no module", on: "rhel", cause: all(noModule, file("/lib/modules/6.12/modules.dep", "")),
			id: id, want: Fail, says: "kernel-modules-extra",
		},
		{name: "modules out of sight", cause: noModule, id: id, want: Pass},
		{name: "low ports for all", cause: lowPorts, id: id, want: Pass},
		{
			name:  "low ports for all, with the balancer",
			cause: all(lowPorts, func(s *scene) { s.Plan.LoadBalancer, s.Only = true, []string{id} }),
			id:    id, want: Fail, says: "ip_unprivileged_port_start=1024",
		},
	})
}
