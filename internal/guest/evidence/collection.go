package evidence

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/base/redact"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/guest/nodessh"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

const (
	// sourceTimeout limits the time for each source, so that a source which hangs does not hold up the others.
	sourceTimeout = 30 * time.Second
	// maxWorkloadNotes limits how many of the user's failing pods are named.
	maxWorkloadNotes = 5
	// maxLogins limits the SSH logins that are open at once, since each holds a connection through the host.
	maxLogins = 32
)

// Collection holds the evidence from reading each source once.
type Collection struct {
	*collector
	sink   cluster.Sink
	faults []diagnose.Deliberate

	mu    sync.Mutex
	facts []diagnose.Fact
	// journals holds the nodes' journals that were read over SSH, by their file name in a bundle.
	journals map[string][]byte
}

// Collect reads every source once. It emits a warning for each source that cannot be read.
func Collect(ctx context.Context, sources Sources, sink cluster.Sink) (*Collection, error) {
	l := &Collection{collector: newCollector(sources, false), sink: sink, facts: []diagnose.Fact{}, journals: map[string][]byte{}}
	defer l.api.close()
	facts, err := l.readDomains(ctx)
	if err != nil {
		return nil, err
	}
	if l.view.Load() == nil {
		return nil, fmt.Errorf("reading cluster %s: %s", l.Cluster, facts[0].Evidence)
	}
	l.facts = append(l.facts, facts...)
	l.read(ctx, "leases", l.readLeases)
	var readers sync.WaitGroup
	for name, read := range map[string]probe{
		"consoles": l.readConsoles, "links": l.readLinks, "the load balancer": l.readBalancer, "the gateway": l.readGateway,
		"DNS": l.readDNS, "the host's DNS": l.readHostDNS, "the API": l.readAPI, "bootstrap's journal": l.readBootstrap,
	} {
		readers.Go(func() { l.read(ctx, name, read) })
	}
	readers.Wait()
	if l.hasTrouble() {
		l.read(ctx, "the masters' journals", l.readMasters)
	}
	// Read the faults again, since a fault may have been added while the sources were read.
	current := l.withCurrentFaults(ctx, l.view.Load())
	l.facts, l.faults = append(l.facts, faultFacts(current.State)...), deliberateFaults(current.State)
	l.analyzer.AllowFor(l.faults)
	l.analyzer.Log(diagnose.LogOptions{Running: true}).Report(l.facts...)
	l.notePending()
	l.notePaused(current)
	l.noteWorkloads()
	return l, context.Cause(ctx)
}

// hasTrouble reports whether the cluster is not ready or shows a fault. Only then are the
// masters' journals read, because a failed unit in a working cluster is no cause of anything.
func (l *Collection) hasTrouble() bool {
	if l.Kubeconfig == nil {
		return false
	}
	return l.view.Load().Reached != cluster.StageCluster || l.api.seen == nil ||
		slices.ContainsFunc(l.facts, func(f diagnose.Fact) bool { return f.Kind != diagnose.Message })
}

// notePending emits a note for each fact that is still within its grace period, unless there is a finding to show.
func (l *Collection) notePending() {
	if len(l.Findings()) > 0 {
		return
	}
	for _, f := range l.facts {
		if f.Kind != diagnose.Message {
			l.sink.Progressf(cluster.StepNote, "diagnose", "", "not a fault yet: %s", l.clean(f.Evidence))
		}
	}
}

// notePaused warns about the nodes that virsh or an unfinished save has paused. They are no finding, because a save that is still running
// pauses the nodes too.
func (l *Collection) notePaused(v *view) {
	paused := slices.DeleteFunc(slices.Clone(v.Plan.Nodes), func(node cluster.Node) bool {
		status := v.status[node.Name]
		onRequest := status.Reason == hypervisor.ReasonUser || status.Reason == hypervisor.ReasonSaved
		return status.State != hypervisor.StatePaused || !onRequest || v.Impairment(node.Name).Has(cluster.FaultPause)
	})
	if len(paused) > 0 {
		l.sink.Progressf(cluster.StepWarning, "diagnose", "",
			"libvirt has paused %s; if no save or restore is running, `virtshift start %s` ends the pause",
			record.NodeNames(paused), v.Instance())
	}
}

// noteWorkloads emits a note for each of the user's pods that cannot start.
func (l *Collection) noteWorkloads() {
	if l.api.seen == nil {
		return
	}
	failing := l.api.seen.FailingWorkloads()
	for _, pod := range failing[:min(len(failing), maxWorkloadNotes)] {
		l.sink.Progressf(cluster.StepNote, "diagnose", "", "a pod that is not part of the cluster itself is failing: %s", l.clean(pod))
	}
	if more := len(failing) - maxWorkloadNotes; more > 0 {
		l.sink.Progressf(cluster.StepNote, "diagnose", "",
			"`oc get pods --all-namespaces` shows %d more of your pods that are failing", more)
	}
}

// clean removes secrets and terminal control sequences from text.
func (c *collector) clean(text string) string { return c.Redactor.String(redact.StripControl(text)) }

// Findings returns the diagnosis: first the causes of failure, then the notes. It never returns nil.
func (l *Collection) Findings() []cluster.Finding { return l.analyzer.Verdict().Findings }

// read runs a probe and keeps its facts. Name says in a warning what could not be read.
func (l *Collection) read(ctx context.Context, name string, read probe) {
	limited, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	facts, err := read(limited)
	if err != nil && ctx.Err() == nil {
		l.sink.Progressf(cluster.StepWarning, "diagnose", "", "could not read %s: %s", name, l.clean(err.Error()))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.facts = append(l.facts, facts...)
}

// readBootstrap analyzes the bootstrap node's journal, and returns the failures in its service records.
func (l *Collection) readBootstrap(ctx context.Context) ([]diagnose.Fact, error) {
	client, err := l.loginToBootstrap(ctx)
	if client == nil {
		return nil, err
	}
	defer client.Close()
	journal := output(ctx, client, bootstrapJournal)
	l.keepJournal("bootstrap-services.log", journal)
	log := l.analyzer.Log(diagnose.LogOptions{Node: "bootstrap", Running: true})
	_, _ = log.Write(journal)
	return diagnose.ServiceFailures(output(ctx, client, serviceRecords)), log.Close()
}

// readMasters analyzes each master's journal, and returns its crash loops, its failed units and a full disk.
func (l *Collection) readMasters(ctx context.Context) ([]diagnose.Fact, error) {
	var facts []diagnose.Fact
	for _, node := range l.reachable() {
		if node.Role == cluster.RoleMaster {
			facts = append(facts, l.readMaster(ctx, node)...)
		}
	}
	return facts, nil
}

func (l *Collection) readMaster(ctx context.Context, node cluster.Node) []diagnose.Fact {
	client, err := nodessh.Dial(ctx, l.dialer(), node, l.SSHKey)
	if err != nil {
		return nil // A master accepts no login until it has fetched its config.
	}
	defer client.Close()
	m := l.newMaster(node)
	journal := output(ctx, client, masterJournal)
	l.keepJournal(node.Name+"-services.log", journal)
	_, _ = m.journal.Write(journal)
	for line := range bytes.Lines(output(ctx, client, kubeletJournal)) {
		m.readKubelet(ctx, client, string(line))
	}
	facts := m.crashLoops()
	// A full disk must be measured, because it also keeps the node from logging the error.
	var blocks, blockBytes uint64
	_, err = fmt.Sscan(string(output(ctx, client, freeBlocks)), &blocks, &blockBytes)
	if free := blocks * blockBytes; err == nil && free < fullBelowBytes {
		full := fact(diagnose.NodeDiskFull, node.Name, "%s has %s free in /var", node.Name, humanize.IBytes(free))
		facts = append(facts, l.confirmed(full))
	}
	for _, f := range diagnose.FailedUnits(node.Name, output(ctx, client, failedUnits)) {
		facts = append(facts, l.since(f, l.view.Load().runningSince(node)))
	}
	return facts
}

// readJournals fetches the end of every node's journal for a bundle. It returns no facts.
func (l *Collection) readJournals(ctx context.Context) ([]diagnose.Fact, error) {
	var failure error
	for nodes := range slices.Chunk(l.reachable(), maxLogins) {
		err := parallel.Each(nodes, func(node cluster.Node) error { return l.readJournal(ctx, node) })
		failure = cmp.Or(failure, err)
	}
	return nil, failure
}

func (l *Collection) readJournal(ctx context.Context, node cluster.Node) error {
	client, err := nodessh.Dial(ctx, l.dialer(), node, l.SSHKey)
	if err != nil {
		return err
	}
	defer client.Close()
	l.keepJournal(node.Name+".log", output(ctx, client, wholeJournal))
	return nil
}

func (l *Collection) keepJournal(name string, text []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journals[name] = text
}
