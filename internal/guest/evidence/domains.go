package evidence

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// startTime is how long a command may take to start a node after it has recorded the start.
const startTime = 2 * time.Minute

type domainState struct {
	// expected holds the nodes that should be running. It leaves out a node
	// that is only about to be started, such as a worker that waits for bootstrap to end.
	expected map[string]bool
}

// readDomains refreshes the view, and returns a fact for each node that should be running and is not.
func (c *collector) readDomains(ctx context.Context) ([]diagnose.Fact, error) {
	v, err := c.loadView(ctx)
	if hypervisor.Unreachable(err) {
		return []diagnose.Fact{c.confirmed(fact(diagnose.LibvirtDown, "", "%v", err))}, nil
	}
	if err != nil {
		return nil, err
	}
	c.view.Store(v)
	c.domains.expect(v, c.Started)
	// The wait of an export that is starting the nodes again must still see a crash.
	if v.Incomplete() || v.Saving() || v.Restoring() || v.StoppedForExport && !c.live {
		return nil, nil
	}
	var facts []diagnose.Fact
	for _, node := range v.Plan.Nodes {
		kind := c.domains.judge(v, node)
		if kind == "" {
			continue
		}
		status := v.status[node.Name]
		text := fmt.Sprintf("domain %s is %s", v.Plan.DomainName(node), status.State)
		if status.Reason != "" {
			text += fmt.Sprintf(" (%s)", status.Reason)
		}
		if kind == diagnose.DiskError {
			text += c.describeFreeSpace(ctx, v)
		}
		facts = append(facts, c.confirmed(fact(kind, node.Name, "%s", text)))
		facts = append(facts, c.qemuLogTail(ctx, v, node)...)
	}
	return facts, nil
}

// loadView reads the cluster's record, the status of each domain, and then the record again, because another command may be changing the
// cluster. virtshift removes a node from the record before it removes the domain, so a domain that is gone and still planned was removed by
// somebody else.
func (c *collector) loadView(ctx context.Context) (*view, error) {
	before, err := record.Load(ctx, c.Libvirt, c.Cluster)
	if err != nil {
		return nil, err
	}
	v := &view{status: map[string]hypervisor.Status{}}
	for _, node := range before.Plan.Nodes {
		v.status[node.Name], err = c.Libvirt.DomainStatus(ctx, before.Domain(node.Name))
		if err != nil {
			return nil, err
		}
	}
	v.State, err = record.Load(ctx, c.Libvirt, c.Cluster)
	if err != nil {
		return nil, err
	}
	// A node that the user had stopped at the first reading of the record still counts as stopped. It may have been started since its
	// status was read, and the old status would then look like a fault.
	notBooted := func(node cluster.Node) bool { return !v.Machines[node.Name].Booted }
	v.SetManuallyStopped(true, slices.DeleteFunc(before.NodesThatAre(record.Impairment.Off), notBooted)...)
	return v, nil
}

// expect updates which nodes should be running. allStarted says that the command has just started the nodes, so a node that is
// already off at the first reading has stopped by itself.
func (d *domainState) expect(v *view, allStarted bool) {
	first := d.expected == nil
	if first {
		d.expected = map[string]bool{}
	}
	// If every node is off, the user has stopped the cluster, which is no fault.
	inUse := len(v.running()) > 0
	for name, status := range v.status {
		entry := v.Machines[name]
		beingStarted := v.Reached == "" && time.Since(entry.Started) < startTime
		due := entry.Booted && (first && allStarted || inUse && !beingStarted)
		d.expected[name] = !entry.ManuallyStopped && (d.expected[name] || due || status.State == hypervisor.StateRunning)
	}
}

// judge returns the kind of fault that a node's domain shows, or "" if it shows none.
func (d *domainState) judge(v *view, node cluster.Node) diagnose.FactKind {
	status := v.status[node.Name]
	switch {
	case v.Machines[node.Name].ManuallyStopped:
		return ""
	case status.Reason == hypervisor.ReasonIOError:
		return diagnose.DiskError
	case status.Reason == hypervisor.ReasonCrashed:
		return diagnose.DomainCrashed
	case status.State == hypervisor.StatePaused && status.Reason == "" && !v.Emulated:
		return diagnose.DomainFaulted
	case status.Reason == hypervisor.ReasonFailed,
		d.expected[node.Name] && slices.Contains([]hypervisor.State{hypervisor.StateStopped, hypervisor.StateAbsent}, status.State):
		return diagnose.DomainStopped
	}
	return ""
}

// describeFreeSpace returns a clause about the room in the cluster's pool, or "" if that cannot be read.
func (c *collector) describeFreeSpace(ctx context.Context, v *view) string {
	free, err := c.Host.FreeBytes(ctx, v.PoolPath)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("; %s has %s free", v.PoolPath, humanize.IBytes(free))
}

// qemuLogTail returns what QEMU logged in its latest run. Only root may read the log, so other users get nothing.
func (c *collector) qemuLogTail(ctx context.Context, v *view, node cluster.Node) []diagnose.Fact {
	log, _ := c.Host.ReadFile(ctx, machine.QEMULog(v.State, node.Name))
	// Each run's log starts with QEMU's command line, which ends with this option.
	const lastOption = "-msg timestamp=on"
	at := bytes.LastIndex(log, []byte(lastOption))
	if at < 0 {
		return nil
	}
	const maxBytes = 8 << 10
	log = log[at+len(lastOption):]
	return []diagnose.Fact{{Kind: diagnose.Message, Evidence: string(log[:min(len(log), maxBytes)])}}
}
