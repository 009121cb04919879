package clusternet

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

const (
	// ConfigServerPort hands the pull secret and the node bootstrapper's token to anybody who connects.
	ConfigServerPort = 22623
	// PrivilegedPorts is the usual number of ports that only a privileged program can bind.
	PrivilegedPorts = 1024
)

// The host's missing parts that CheckFilterTools reports. Both match hypervisor.ErrNoFilters.
var (
	ErrNoEbtables      = fault.Mark(errors.New("ebtables is not installed"), hypervisor.ErrNoFilters)
	ErrNoFilterModules = fault.Mark(errors.New("the kernel lacks the module ebt_ip"), hypervisor.ErrNoFilters)
)

// FilterOf names the network filter of the cluster with a UUID. Saved memory refers to it, so the name must never change.
func FilterOf(cluster uuid.UUID) hypervisor.Filter {
	return hypervisor.Filter{Name: fmt.Sprintf("virtshift-%.8s", cluster), UUID: uuid.NewSHA1(cluster, []byte("network filter"))}
}

// FilterDefinition drops what the host sends to the config server, unless its source port is below firstUnprivileged.
// It knows the host by the MAC addresses of its bridges, which a program cannot choose as it can its IP address.
// It has only ip and ipv6 elements, since libvirt's others need br_netfilter.
func FilterDefinition(filter hypervisor.Filter, bridgeMACs []string, firstUnprivileged int) *libvirtxml.NWFilter {
	number := func(n int) libvirtxml.NWFilterField { return libvirtxml.NWFilterField{Str: strconv.Itoa(n)} }
	tcp := libvirtxml.NWFilterField{Str: "tcp"}
	ports := libvirtxml.NWFilterRuleCommonPort{
		SrcPortStart: number(firstUnprivileged), SrcPortEnd: number(math.MaxUint16), DstPortStart: number(ConfigServerPort),
	}
	definition := &libvirtxml.NWFilter{Name: filter.Name, UUID: filter.UUID.String(), Chain: "root"}
	for _, mac := range bridgeMACs {
		fromHost := libvirtxml.NWFilterRuleCommonMAC{SrcMACAddr: libvirtxml.NWFilterField{Str: mac}}
		for _, rule := range []*libvirtxml.NWFilterRule{
			{IP: &libvirtxml.NWFilterRuleIP{NWFilterRuleCommonMAC: fromHost, Protocol: tcp, NWFilterRuleCommonPort: ports}},
			{IPv6: &libvirtxml.NWFilterRuleIPv6{NWFilterRuleCommonMAC: fromHost, Protocol: tcp, NWFilterRuleCommonPort: ports}},
		} {
			rule.Action, rule.Direction = "drop", "in"
			definition.Entries = append(definition.Entries, libvirtxml.NWFilterEntry{Rule: rule})
		}
	}
	return definition
}

// FirstUnprivilegedPort is the lowest port that the host's ordinary accounts can bind, up to PrivilegedPorts.
// Hosts with rootless containers often lower it.
func FirstUnprivilegedPort(ctx context.Context, h host.Host) int {
	port, err := strconv.Atoi(strings.TrimSpace(host.Text(ctx, h, "/proc/sys/net/ipv4/ip_unprivileged_port_start")))
	if err != nil {
		return PrivilegedPorts
	}
	return min(port, PrivilegedPorts)
}

// CheckFilterTools reports what the host is known to lack for applying a filter. libvirt itself finds out only as it starts a domain.
func CheckFilterTools(ctx context.Context, h host.Host) error {
	if _, err := h.Run(ctx, host.Command{Args: []string{"ebtables", "--version"}}); errors.Is(err, exec.ErrNotFound) {
		return ErrNoEbtables
	}
	// In a container, the kernel's modules are out of sight.
	modules := "/lib/modules/" + strings.TrimSpace(host.Text(ctx, h, "/proc/sys/kernel/osrelease"))
	if _, err := h.Stat(ctx, modules+"/modules.dep"); err != nil {
		return nil
	}
	_, err := h.Run(ctx, host.Command{Args: []string{"modprobe", "--dry-run", "ebt_ip"}})
	if exit, failed := errors.AsType[*host.ExitError](err); failed && strings.Contains(exit.Stderr, "not found") {
		return ErrNoFilterModules
	}
	return nil
}
