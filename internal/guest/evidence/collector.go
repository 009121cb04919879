// Package evidence collects what libvirt, consoles, DNS, journals and the API
// say about a cluster, and passes it to package diagnose. It changes nothing in the cluster.
//
// Collect reads every source once, and Watch keeps reading them during a wait.
package evidence

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/redact"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/network"
)

// Libvirt is the part of the hypervisor's client that evidence is read through.
type Libvirt interface {
	record.Source
	machine.Libvirt
	NetworkActive(context.Context, hypervisor.Network) (bool, error)
	NetworkXML(context.Context, hypervisor.Network) (*libvirtxml.Network, error)
	Leases(context.Context, hypervisor.Network) (hypervisor.Leases, error)
	Sent(ctx context.Context, domain hypervisor.Domain, mac string) (hypervisor.Traffic, error)
	WatchDomains(ctx context.Context, changed func()) error
}

// Sources holds the connections and credentials with which one cluster is read.
type Sources struct {
	Libvirt Libvirt
	Host    host.Host
	// Cluster is the cluster's name. Its record, the state that virtshift stores in libvirt, is read anew each time, since it can change
	// during a wait.
	Cluster string
	// Stage is the stage that the cluster is meant to reach.
	Stage cluster.Stage
	// Kubeconfig and SSHKey may be nil.
	Kubeconfig, SSHKey []byte
	// InstallerLog is the path of the installer's log, which need not exist.
	InstallerLog string
	Redactor     *redact.Redactor
	// Started says that the caller has just started the nodes, so that a node which is off has stopped by itself.
	Started bool
}

// A probe reads one source, such as DNS or the API, and returns what is wrong there now.
// An error means that the source could not be read, which by itself is no fault of the cluster.
type probe func(context.Context) ([]diagnose.Fact, error)

// A collector holds the state that the probes share.
type collector struct {
	Sources
	analyzer *diagnose.Analyzer
	// live is true during a wait. The analyzer then measures how long each fact lasts, whereas Collect, which reads only once, must work
	// out each fact's age from timestamps.
	live bool
	// view is nil until the domains have been read.
	view atomic.Pointer[view]
	// leased holds the names of the nodes that have been seen on the network.
	leased sync.Map

	domains  domainState
	consoles consoleState
	api      apiState
}

// A view is the cluster's record and the status of its domains, as libvirt last reported them.
type view struct {
	*record.State
	status map[string]hypervisor.Status
}

func newCollector(sources Sources, live bool) *collector {
	options := diagnose.Options{Cluster: sources.Cluster, Redactor: sources.Redactor}
	if live {
		options.Now = time.Now
	}
	return &collector{
		Sources: sources, analyzer: diagnose.New(options), live: live, consoles: consoleState{followed: map[string]*console{}},
	}
}

// dialer returns the cluster's Dialer. The domains must have been read.
func (c *collector) dialer() network.Dialer { return network.NewDialer(c.Host, c.view.Load().Plan) }

// running returns the planned nodes whose domains are running.
func (v *view) running() []cluster.Node {
	isIdle := func(node cluster.Node) bool { return v.status[node.Name].State != hypervisor.StateRunning }
	return slices.DeleteFunc(slices.Clone(v.Plan.Nodes), isIdle)
}

// responsive returns the running nodes, without those that a fault keeps from answering.
func (v *view) responsive() []cluster.Node {
	return slices.DeleteFunc(v.running(), func(node cluster.Node) bool {
		impairment := v.Impairment(node.Name)
		return impairment.Unreachable() && !impairment.Off()
	})
}

// reachable returns the responsive nodes that have an IP address.
func (c *collector) reachable() []cluster.Node {
	return slices.DeleteFunc(c.view.Load().responsive(), func(node cluster.Node) bool { return !c.hasAddress(node) })
}

func (c *collector) hasAddress(node cluster.Node) bool {
	_, leased := c.leased.Load(node.Name)
	return leased
}

// fact makes a Fact, and formats its evidence as fmt.Sprintf does.
func fact(kind diagnose.FactKind, subject, format string, args ...any) diagnose.Fact {
	return diagnose.Fact{Kind: kind, Subject: subject, Evidence: fmt.Sprintf(format, args...)}
}

// since sets a fact's age to the time since the latest of the given times and the cluster's creation. During a wait it leaves the age at
// zero, because the analyzer measures it.
func (c *collector) since(f diagnose.Fact, times ...time.Time) diagnose.Fact {
	if c.live {
		return f
	}
	f.Age = time.Since(slices.MaxFunc(append(times, c.view.Load().Created), time.Time.Compare))
	return f
}

// pastGrace is the age given to a fact that must be reported at once. It exceeds the time for which such a fault is tolerated.
const pastGrace = time.Hour

// confirmed makes Collect report a fact at once, by giving it the age pastGrace. During a wait it changes nothing. It is for facts that are
// tolerated for a while only because another virtshift command may be changing the cluster.
func (c *collector) confirmed(f diagnose.Fact) diagnose.Fact {
	if c.live {
		return f
	}
	f.Age = pastGrace
	return f
}

// poweredOn returns when a node was last started, or zero if the record does not say.
func (v *view) poweredOn(node cluster.Node) time.Time { return v.Machines[node.Name].Started }

// runningSince returns when a node was last started or resumed, or when the last deliberate fault ended. The time before that does not
// count toward a fact's age.
func (v *view) runningSince(node cluster.Node) time.Time {
	entry := v.Machines[node.Name]
	return slices.MaxFunc([]time.Time{entry.Started, entry.Resumed, v.LastFaultEnd()}, time.Time.Compare)
}
