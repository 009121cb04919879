package provision

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/converge"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/lease"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/readiness"
	"github.com/virtshift/virtshift/network"
)

// State is what libvirt says of a cluster as a whole.
type State string

// The states that a cluster as a whole can be in.
const (
	// StatePartial is a cluster that is half made or half removed.
	StatePartial State = "partial"
	StateRunning State = "running"
	StateStopped State = "stopped"
	// StateDegraded is a cluster that runs only in part. A node, the network, the network's dnsmasq or the load balancer is not running,
	// or a node is unplugged from the network.
	StateDegraded State = "degraded"
)

// ClusterStatus describes one cluster.
type ClusterStatus struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Stage is the furthest stage that any command has seen the cluster reach since a node was last powered on or resumed. It may be
	// empty. RequestedStage is the stage that Up was asked to reach.
	Stage          cluster.Stage `json:"stage"`
	RequestedStage cluster.Stage `json:"requestedStage"`
	Domain         string        `json:"domain"`
	Subnet         netip.Prefix  `json:"subnet"`
	Dir            string        `json:"dir"`
	Created        time.Time     `json:"created"`
	Nodes          []NodeStatus  `json:"nodes"`
	Warnings       []string      `json:"warnings"`
	// Version is the OpenShift version that the cluster runs, and ConsoleURL is the web console's address. Each is empty until it is
	// known.
	Version    string `json:"version"`
	ConsoleURL string `json:"consoleURL"`
	// UpgradingTo is the target version of an upgrade that has been asked for and is not complete. If the version is not known, it is
	// the target release image.
	UpgradingTo string `json:"upgradingTo,omitempty"`
	// Kubeconfig is the path of the administrator's credentials, if this machine has them. It is empty if OwnGateway is set.
	Kubeconfig string `json:"kubeconfig"`
	// OwnGateway says that the cluster is on a private network behind its own gateway, as a copy from Clone is. Such a cluster can be
	// reached only with the kubeconfig that Env writes.
	OwnGateway bool `json:"ownGateway,omitempty"`
	// CertificatesExpire is the earliest time at which one of the cluster's certificates expires. A running cluster renews its
	// certificates before then.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero"`
	LoadBalancer       bool      `json:"loadBalancer"`
	// Exposed is the address that Expose was given. It is the zero address if the cluster is not exposed.
	Exposed netip.Addr `json:"exposed,omitzero"`
	// Peers names the clusters that reach this cluster's API and routes and that it reaches, whichever of the two names the other.
	Peers []string `json:"peers"`
	// Owner is the user who made the cluster. If an older virtshift made the cluster, Owner is empty until the cluster is next changed.
	Owner string `json:"owner"`
	// MemoryMiB is the memory of the nodes that are powered on.
	MemoryMiB int64 `json:"memoryMiB"`
	// DiskBytes is the space that the cluster's own files take on the host, snapshots included. Shared base images do not count.
	DiskBytes int64 `json:"diskBytes"`
	// Pinned says that Prune does not remove the cluster.
	Pinned bool `json:"pinned"`
	// Lease is the job that has leased the cluster, or nil.
	Lease *LeaseHolder `json:"lease"`
	// Source names the cluster that this cluster is a copy of, or is empty. SourceSnapshot names the snapshot that was copied.
	Source         string `json:"source"`
	SourceSnapshot string `json:"sourceSnapshot,omitempty"`
	// Copies names the copies of this cluster, and the copies of those copies.
	Copies []string `json:"copies"`
	// Faults lists the faults that AddFault has added and that have not ended.
	Faults []FaultStatus `json:"faults"`
}

// NodeStatus describes one node.
type NodeStatus struct {
	Name string       `json:"name"`
	Role cluster.Role `json:"role"`
	IP   netip.Addr   `json:"ip"`
	// State is running, paused, suspended, stopping, stopped, crashed, absent or deferred.
	State string `json:"state"`
	// Reason explains State. It is libvirt's reason for a paused or stopped node, "unplugged" for a node that is not on the cluster's
	// bridge, "node stop" for a node that StopNode has stopped, or "fault: " and the kinds of the node's faults.
	Reason string `json:"reason,omitempty"`
}

// Status describes a cluster. Most facts come from libvirt and the host. A running cluster is asked only for its version and, if
// its certificates should have been renewed by now, for their new expiry date.
func Status(ctx context.Context, options Options) (ClusterStatus, error) {
	return withCluster(ctx, options, func(c *handle.Cluster) (ClusterStatus, error) {
		return statusAmong(ctx, c, func() ([]*record.State, error) {
			return loadWithoutAbandoned(ctx, c.Connection, c.State(), options.Events)
		})
	})
}

// List describes every cluster on the host, sorted by name. A record that cannot be read is a warning.
func List(ctx context.Context, options Options) ([]ClusterStatus, error) {
	return list(ctx, options, false)
}

// list implements List. Unless dryRun is set, it first removes the cluster copies that killed `run --copy` jobs have left.
func list(ctx context.Context, options Options, dryRun bool) ([]ClusterStatus, error) {
	return withConnection(ctx, options, func(conn *handle.Connection) ([]ClusterStatus, error) {
		var records []*record.State
		var err error
		if dryRun {
			records, err = record.LoadAll(ctx, conn.Libvirt)
		} else {
			records, err = loadWithoutAbandoned(ctx, conn, nil, options.Events)
		}
		if err != nil {
			if hypervisor.Unreachable(err) || ctx.Err() != nil {
				return nil, err
			}
			options.Events.Progressf(cluster.StepWarning, "list", "", "%v", err)
		}
		survey := startSurvey(ctx, conn, records, func() ([]*record.State, error) { return records, nil })
		defer survey.wait()
		// Query the clusters in parallel, so that the delays of APIs that do not answer do not add up.
		clusters, err := parallel.Map(records, func(state *record.State) (ClusterStatus, error) {
			c := conn.ClusterOf(state)
			if !dryRun {
				endOverdueFaults(ctx, c, options.Events)
			}
			status, err := survey.statusOf(ctx, c)
			return status, fault.Ignore(err, hypervisor.ErrNotFound) // A cluster that was just taken down gives an empty status.
		})
		if err != nil {
			return nil, err
		}
		clusters = slices.DeleteFunc(clusters, func(status ClusterStatus) bool { return status.Name == "" })
		return append([]ClusterStatus{}, clusters...), nil
	})
}

// hostSurvey holds the facts about the host that are fetched only once, however many clusters are described. Each field is a
// function that blocks until its fact has been fetched.
type hostSurvey struct {
	// diskBytes is keyed by the cluster's name.
	diskBytes func() map[string]int64
	service   func() converge.ServiceView
	leases    func() leaseReport
	ports     func() machine.BridgePorts
	dns       func() network.DNSListeners
	// records has every readable record on the host.
	records func() []*record.State
	wait    func()
}

type leaseReport struct {
	holders map[string]LeaseHolder
	err     error
}

// startSurvey starts fetching the host's facts in the background, so that the caller can query each cluster meanwhile. records are
// the clusters that will be described, and loadAll returns all clusters of the host.
func startSurvey(
	ctx context.Context, conn *handle.Connection, records []*record.State, loadAll func() ([]*record.State, error),
) hostSurvey {
	var questions sync.WaitGroup
	return hostSurvey{
		diskBytes: inBackground(&questions, func() map[string]int64 {
			// Ignore the error. A cluster that cannot be measured gets a size of zero, and DiskUsage reports the reason.
			files, _ := machine.Measure(ctx, conn.Libvirt, conn.Host, machine.FilesOf(records))
			bytes := map[string]int64{}
			for _, state := range records {
				bytes[state.Instance()] = files.Take(state.PoolPath, machine.AllVolumes(state))
			}
			return bytes
		}),
		service: inBackground(&questions, func() converge.ServiceView { return converge.ViewService(ctx, conn.Host) }),
		ports:   inBackground(&questions, func() machine.BridgePorts { return machine.AllPorts(ctx, conn.Host) }),
		dns:     inBackground(&questions, func() network.DNSListeners { return network.ListDNSListeners(ctx, conn.Host) }),
		leases: inBackground(&questions, func() leaseReport {
			holders, err := lease.Holders(ctx, conn.Host)
			return leaseReport{holders, err}
		}),
		records: inBackground(&questions, func() []*record.State {
			all, _ := loadAll() // List reports the records that cannot be read.
			return all
		}),
		wait: questions.Wait,
	}
}

// inBackground starts a call, and returns a function that waits for the call's result.
func inBackground[T any](calls *sync.WaitGroup, call func() T) func() T {
	var result T
	done := make(chan struct{})
	calls.Go(func() {
		defer close(done)
		result = call()
	})
	return func() T {
		<-done
		return result
	}
}

func statusOf(ctx context.Context, c *handle.Cluster) (ClusterStatus, error) {
	return statusAmong(ctx, c, func() ([]*record.State, error) { return record.LoadAll(ctx, c.Libvirt) })
}

// statusAmong describes a cluster. loadAll returns all clusters of the host, among which are the cluster's copies and peers.
func statusAmong(ctx context.Context, c *handle.Cluster, loadAll func() ([]*record.State, error)) (ClusterStatus, error) {
	survey := startSurvey(ctx, c.Connection, []*record.State{c.State()}, loadAll)
	defer survey.wait()
	return survey.statusOf(ctx, c)
}

func (s hostSurvey) statusOf(ctx context.Context, c *handle.Cluster) (ClusterStatus, error) {
	conn, state := c.Connection, c.State()
	var questions sync.WaitGroup
	defer questions.Wait()
	currentVersions := inBackground(&questions, func() readiness.Versions { return readiness.CurrentVersions(ctx, c) })
	faults := inBackground(&questions, func() []FaultStatus { return faultsOf(ctx, c) })
	report, err := converge.InspectHealthGiven(ctx, conn.Libvirt, conn.Host, state, s.ports)
	if err != nil {
		return ClusterStatus{}, err
	}
	expiry := report.CurrentExpiry(ctx, conn.Host, state)
	warnings, cutOff := s.service().Inspect(ctx, state, c.Files)
	if report.Overall == converge.Running && s.dns().DNSMasqHasDied(ctx, conn.Host, state.Plan) {
		cutOff = true
		warnings = append(warnings,
			"the network's dnsmasq has died, so the nodes get no DNS or DHCP; `virtshift start` starts it again, and restarts no node")
	}
	if cutOff && report.Overall == converge.Running {
		report.Overall = converge.Degraded
	}
	// If libvirt's daemon crashes during a merge, it can lose track of a running node, and the merge stays unfinished.
	if state.Merging {
		if err := machine.CheckProcesses(ctx, conn.Libvirt, conn.Host, state); errors.Is(err, machine.ErrStrayProcess) {
			warnings = append(warnings, err.Error())
		}
	}
	versions := currentVersions()
	status := ClusterStatus{
		Name: state.Instance(), State: State(report.Overall), Stage: state.Reached, RequestedStage: state.Stage,
		Domain: state.Plan.Domain, Subnet: state.Plan.Network.CIDR, Dir: state.Dir, Created: state.Created,
		Warnings: append(report.Warnings(state, expiry), warnings...), CertificatesExpire: expiry,
		Version: cmp.Or(versions.Running.Version, state.Release.Version), UpgradingTo: versions.UpgradingTo,
		ConsoleURL: state.ConsoleURL, LoadBalancer: state.Plan.LoadBalancer, Exposed: state.Exposed,
		Owner: state.Owner, Pinned: state.Pinned, DiskBytes: s.diskBytes()[state.Instance()], Faults: faults(),
	}
	status.Copies = append([]string{}, record.Instances(record.CopiesOf(s.records(), state))...)
	status.Peers = append([]string{}, record.Instances(record.PeersOf(s.records(), state))...)
	status.Warnings = append(status.Warnings, s.service().InspectPeers(s.records(), state)...)
	if state.Source != nil {
		status.Source, status.SourceSnapshot = state.Source.Name, state.Source.Snapshot
	}
	leases := s.leases()
	if holder, leased := leases.holders[state.Instance()]; leased {
		status.Lease = &holder
	}
	if leases.err != nil {
		status.Warnings = append(status.Warnings, leases.err.Error())
	}
	for _, node := range slices.Concat(report.Nodes, report.ManuallyStopped) {
		if node.Active() {
			status.MemoryMiB += node.MemoryMiB
		}
	}
	status.Kubeconfig, status.OwnGateway = directKubeconfig(c), state.Plan.Network.OwnGateway
	for _, node := range state.Plan.Nodes {
		entry := NodeStatus{Name: node.Name, Role: node.Role, IP: node.IP, State: "deferred"}
		if i := slices.IndexFunc(report.Nodes, func(n machine.Status) bool { return n.Equal(node) }); i >= 0 {
			entry.State, entry.Reason = string(report.Nodes[i].State), string(report.Nodes[i].Reason)
		}
		if i := slices.IndexFunc(report.ManuallyStopped, func(n machine.Status) bool { return n.Equal(node) }); i >= 0 {
			entry.State, entry.Reason = string(report.ManuallyStopped[i].State), "node stop"
		}
		if slices.ContainsFunc(report.Unplugged, node.Equal) {
			entry.Reason = cmp.Or(entry.Reason, "unplugged")
		}
		impairment := inEffectOn(node.Name, state.Impairment(node.Name), status.Faults)
		if len(impairment.Faults) > 0 && !impairment.Off() {
			entry.Reason = faultReason(entry.Reason, impairment)
		}
		status.Nodes = append(status.Nodes, entry)
	}
	return status, nil
}
