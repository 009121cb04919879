package preflight

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/service"
)

func (e *checker) loadBalancer(ctx context.Context) Result {
	const orDoWithout = ", or remove loadBalancer from virtshift.yaml"
	if !e.Plan.LoadBalancer {
		return pass("the cluster does not ask for the load balancer")
	}
	addresses := service.BalancerAddresses(e.Plan.Network)
	var own service.Listeners
	client, err := service.Connect(ctx, e.Host)
	if err == nil {
		own, err = client.Open(ctx)
	}
	wanted := slices.DeleteFunc(slices.Clone(addresses), func(address netip.AddrPort) bool { return own.Fault([]netip.AddrPort{address}) == nil })
	if taken := e.listenersOn(ctx, wanted); len(taken) > 0 {
		return fail("the load balancer needs ports of %s, but another program listens on %s", addresses[0].Addr(), strings.Join(taken, " and ")).
			remedy("stop it or bind it to another address (`sudo ss -ltnp` names it)" + orDoWithout)
	}
	if err != nil && service.CanRunInBackground(ctx, e.Host) && !e.mayBind(ctx, service.HTTPPort) {
		return fail("this host has no systemd, so its service runs as you, and only root may use ports below 1024; " +
			"the load balancer listens on 80 and 443, and must reach the nodes' port 22623 from such a port").
			remedy("start the service as root with `sudo virtshift serve`" + orDoWithout)
	}
	// A port is opened for both families at once.
	return e.hostService(ctx, "load balancer", service.BalancerAddresses(cluster.Network{CIDR: e.Plan.Network.CIDR})...)
}

// listenersOn describes the host's sockets that keep some addresses from being bound.
func (e *checker) listenersOn(ctx context.Context, addresses []netip.AddrPort) (taken []string) {
	for line := range strings.Lines(e.answer(ctx, "ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes")) {
		fields := strings.Fields(line)
		if len(fields) < 5 {
			continue
		}
		// ss writes * for a socket that takes both families, and [::] for one that takes IPv6 alone.
		bound, port, _ := net.SplitHostPort(fields[3])
		if slices.ContainsFunc(addresses, func(address netip.AddrPort) bool {
			other, _ := netip.ParseAddr(bound)
			return port == strconv.Itoa(int(address.Port())) && (bound == "*" || other == address.Addr() || other.IsUnspecified() && other.Is4() == address.Addr().Is4())
		}) {
			if _, owner, known := strings.Cut(line, `(("`); known {
				owner, _, _ = strings.Cut(owner, `"`)
				fields[3] += " (" + owner + ")"
			}
			taken = append(taken, fields[3])
		}
	}
	return taken
}

func (e *checker) mayBind(ctx context.Context, port int) bool {
	first, _ := strconv.Atoi(strings.TrimSpace(e.text(ctx, "/proc/sys/net/ipv4/ip_unprivileged_port_start")))
	return os.Geteuid() == 0 || port >= first
}
