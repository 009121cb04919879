package provision

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/health"
	"github.com/virtshift/virtshift/internal/workflow/hostservice"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// State is what libvirt says of a cluster as a whole.
type State string

// The states.
const (
	// StatePartial is a cluster that is half made or half removed.
	StatePartial State = "partial"
	StateRunning State = "running"
	StateStopped State = "stopped"
	// StateDegraded is a cluster with some nodes, its network or its load balancer not running, or with a node unplugged.
	StateDegraded State = "degraded"
)

// ClusterStatus describes one cluster.
type ClusterStatus struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Stage is the furthest that a command has seen since a node was last
	// powered on or resumed, or empty. RequestedStage is what up was asked for.
	Stage          cluster.Stage `json:"stage"`
	RequestedStage cluster.Stage `json:"requestedStage"`
	Domain         string        `json:"domain"`
	Subnet         netip.Prefix  `json:"subnet"`
	Dir            string        `json:"dir"`
	Created        time.Time     `json:"created"`
	Nodes          []NodeStatus  `json:"nodes"`
	Warnings       []string      `json:"warnings"`
	// Version is that of the release that runs, and ConsoleURL the console's address. Each is empty until it is known.
	Version    string `json:"version"`
	ConsoleURL string `json:"consoleURL"`
	// UpgradingTo is the version, or else the image, of an upgrade that has been asked for and is not complete.
	UpgradingTo string `json:"upgradingTo,omitempty"`
	// Kubeconfig is the path of the administrator's credentials, if this machine has them.
	Kubeconfig string `json:"kubeconfig"`
	// CertificatesExpire is when the first certificates do, unless the cluster runs and renews them before.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero"`
	LoadBalancer       bool      `json:"loadBalancer"`
	// Exposed is the address that Expose was given, if it is valid.
	Exposed netip.Addr `json:"exposed,omitzero"`
}

// NodeStatus describes one node.
type NodeStatus struct {
	Name string       `json:"name"`
	Role cluster.Role `json:"role"`
	IP   netip.Addr   `json:"ip"`
	// State is running, paused, suspended, stopping, stopped, crashed, absent or deferred.
	State string `json:"state"`
	// Reason is libvirt's for a node that is paused or stopped, "unplugged" for one that is not on
	// the cluster's bridge, or "node stop" for one that StopNode has left off.
	Reason string `json:"reason,omitempty"`
}

// Status describes a cluster from libvirt and its host. It asks a running cluster only for its version,
// and for the date of certificates that it should have renewed.
func Status(ctx context.Context, options Options) (ClusterStatus, error) {
	return withCluster(ctx, options, func(c *target.Cluster) (ClusterStatus, error) { return statusOf(ctx, c) })
}

// List describes every cluster on the host, sorted by name. A record that cannot be read is a warning.
func List(ctx context.Context, options Options) ([]ClusterStatus, error) {
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	records, err := record.LoadAll(ctx, conn.Libvirt)
	if err != nil {
		if hypervisor.Unreachable(err) || ctx.Err() != nil {
			return nil, err
		}
		options.Events.Progressf(cluster.StepWarning, "list", "", "%v", err)
	}
	// Side by side, so that clusters whose API does not answer do not add up their delays.
	clusters, err := parallel.Map(records, func(state *record.State) (ClusterStatus, error) {
		status, err := statusOf(ctx, &target.Cluster{Connection: conn, State: state, Files: project.FilesOf(state, state.Dir)})
		if errors.Is(err, hypervisor.ErrNotFound) {
			return ClusterStatus{}, nil // Taken down while we looked.
		}
		return status, err
	})
	if err != nil {
		return nil, err
	}
	clusters = slices.DeleteFunc(clusters, func(status ClusterStatus) bool { return status.Name == "" })
	return append([]ClusterStatus{}, clusters...), nil
}

func statusOf(ctx context.Context, c *target.Cluster) (ClusterStatus, error) {
	conn, state := c.Connection, c.State
	report, err := health.Inspect(ctx, conn.Libvirt, conn.Host, state)
	if err != nil {
		return ClusterStatus{}, err
	}
	expiry := report.CurrentExpiry(ctx, conn.Host, state)
	warnings, balancerDown := hostservice.Inspect(ctx, conn.Host, state)
	if balancerDown && report.Overall == health.Running {
		report.Overall = health.Degraded
	}
	// A daemon loses track of a node when it crashes in a merge, which then stays unfinished.
	if state.Merging {
		if err := machine.CheckProcesses(ctx, conn.Libvirt, conn.Host, state); errors.Is(err, machine.ErrStrayProcess) {
			warnings = append(warnings, err.Error())
		}
	}
	versions := readiness.CurrentVersions(ctx, c)
	status := ClusterStatus{
		Name: state.Plan.Name, State: State(report.Overall), Stage: state.Reached, RequestedStage: state.Stage,
		Domain: state.Plan.Domain, Subnet: state.Plan.Network.CIDR, Dir: state.Dir, Created: state.Created,
		Warnings: append(report.Warnings(state, expiry), warnings...), CertificatesExpire: expiry,
		Version: cmp.Or(versions.Running.Version, state.Release.Version), UpgradingTo: versions.UpgradingTo,
		ConsoleURL: state.ConsoleURL, LoadBalancer: state.Plan.LoadBalancer, Exposed: state.Exposed,
	}
	if c.Files.Kubeconfig() != nil {
		status.Kubeconfig = c.Files.Assets.KubeconfigPath()
	}
	for _, node := range state.Plan.Nodes {
		entry := NodeStatus{Name: node.Name, Role: node.Role, IP: node.IP, State: "deferred"}
		if i := slices.IndexFunc(report.Nodes, func(n machine.Status) bool { return n.Node == node }); i >= 0 {
			entry.State, entry.Reason = string(report.Nodes[i].State), string(report.Nodes[i].Reason)
		}
		if i := slices.IndexFunc(report.LeftOff, func(n machine.Status) bool { return n.Node == node }); i >= 0 {
			entry.State, entry.Reason = string(report.LeftOff[i].State), "node stop"
		}
		if slices.Contains(report.Unplugged, node) {
			entry.Reason = cmp.Or(entry.Reason, "unplugged")
		}
		status.Nodes = append(status.Nodes, entry)
	}
	return status, nil
}
