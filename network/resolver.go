package network

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/hostchange"
)

// wellKnownRoutes stand in for the wildcard, which /etc/hosts cannot express.
var wellKnownRoutes = []string{
	"console-openshift-console", "oauth-openshift", "downloads-openshift-console", "canary-openshift-ingress-canary",
	"default-route-openshift-image-registry", "thanos-querier-openshift-monitoring",
	"prometheus-k8s-openshift-monitoring", "alertmanager-main-openshift-monitoring",
}

// HostResolver names the resolver that serves the host's programs, and gives
// the change that makes it answer for the cluster.
func HostResolver(ctx context.Context, h host.Host, plan cluster.Plan) (name string, setup hostchange.Change) {
	if usesResolved(ctx, h) {
		name, setup = "systemd-resolved", resolvedSetup(ctx, h, plan)
	} else if server, ok := servingDNSMasq(ctx, h); ok {
		name, setup = server.name, dnsmasqSetup(server, plan)
	} else {
		name, setup = "/etc/hosts", hostsSetup(plan)
	}
	setup.Cluster = plan.Name
	return name, setup
}

func header(plan cluster.Plan) string {
	return fmt.Sprintf("# Written by virtshift for the cluster %s; `virtshift down` removes it.\n", plan.Name)
}

// resolvedSetup routes the domain by the bridge's link. A DNS= line in
// resolved.conf.d would be global, and would draw every other name to the
// cluster's dnsmasq too. A link's settings go with the bridge, so a libvirt
// hook makes them again whenever the network starts.
func resolvedSetup(ctx context.Context, h host.Host, plan cluster.Plan) hostchange.Change {
	bridge := plan.Network.Bridge
	route := []hostchange.Command{
		{"resolvectl", "domain", bridge, "~" + plan.Domain},
		{"resolvectl", "dnssec", bridge, "no"},
		{"resolvectl", "dnsovertls", bridge, "no"},
		{"resolvectl", "dns", bridge, plan.Network.Gateway().String()},
	}
	var hook strings.Builder
	fmt.Fprintf(&hook, "#!/bin/sh\n%s[ \"$1 $2\" = %s ] || exit 0\n", header(plan), hostchange.Command{plan.Network.Name + " started"})
	for _, command := range route {
		fmt.Fprintln(&hook, command)
	}
	hook.WriteString("# A hook that fails stops the network from starting.\nexit 0\n")

	device := path.Join("/sys/class/net", bridge)
	setup := hostchange.Change{
		File:   &hostchange.File{Path: "/etc/libvirt/hooks/network.d/virtshift-" + plan.Name, Content: hook.String(), Mode: 0o755},
		Do:     rescanHooks(ctx, h),
		Undo:   []hostchange.Command{{"resolvectl", "revert", bridge}},
		UndoIf: hostchange.Command{"test", "-e", device},
	}
	if _, err := h.Stat(ctx, device); err == nil {
		setup.Do = append(setup.Do, route...)
	}
	return setup
}

// rescanHooks signals the running daemon, which looks for hooks only when it starts or reloads.
func rescanHooks(ctx context.Context, h host.Host) []hostchange.Command {
	for _, daemon := range []string{"virtnetworkd", "libvirtd"} {
		pid := strings.TrimSpace(readText(ctx, h, "/run/"+daemon+".pid"))
		if pid != "" && readText(ctx, h, "/proc/"+pid+"/comm") == daemon+"\n" {
			return []hostchange.Command{{"kill", "-HUP", pid}}
		}
	}
	return nil
}

func dnsmasqSetup(server dnsmasqServer, plan cluster.Plan) hostchange.Change {
	// With stop-dns-rebind, dnsmasq would throw our private addresses away.
	content := fmt.Sprintf("%sserver=/%s/%s\nrebind-domain-ok=/%[2]s/\n", header(plan), plan.Domain, plan.Network.Gateway())
	return hostchange.Change{
		File: &hostchange.File{Path: path.Join(server.dropInDir, "virtshift-"+plan.Name+".conf"), Content: content, Mode: 0o644},
		Do:   []hostchange.Command{server.reload},
		Undo: []hostchange.Command{server.reload},
	}
}

// hostsSetup leaves bootstrap out, since nothing would remove its line when it goes.
func hostsSetup(plan cluster.Plan) hostchange.Change {
	var block strings.Builder
	fmt.Fprintf(&block, "# BEGIN virtshift %s\n", plan.Name)
	for _, node := range plan.NodesOf(cluster.RoleMaster) {
		fmt.Fprintf(&block, "%s %s api.%s api-int.%[3]s\n", node.IP, plan.Hostname(node), plan.Domain)
	}
	for _, node := range plan.RouterNodes() {
		fmt.Fprintf(&block, "%s %s", node.IP, plan.Hostname(node))
		for _, route := range wellKnownRoutes {
			fmt.Fprintf(&block, " %s.apps.%s", route, plan.Domain)
		}
		block.WriteString("\n")
	}
	fmt.Fprintf(&block, "# END virtshift %s\n", plan.Name)
	return hostchange.Change{File: &hostchange.File{Path: "/etc/hosts", Content: block.String(), Block: true}}
}
