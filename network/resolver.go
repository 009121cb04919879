package network

import (
	"context"
	"fmt"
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
