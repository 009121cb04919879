package evidence

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
)

// maxConsoleReads limits the consoles that are read at once. Each read opens a connection, and libvirt's daemon lets only 20 connections
// be in their handshake.
const maxConsoleReads = 8

// consoleState holds the serial consoles that are being followed, by node name.
type consoleState struct {
	mu       sync.Mutex
	followed map[string]*console
}

type console struct {
	source *machine.ConsoleLog
	// log is nil until the node has written something.
	log *diagnose.Log
	// firstBoot says that the log begins with the first boot of the node's disk.
	firstBoot bool
}

// readConsoles passes to the analyzer what the nodes have written since the last call. It returns no facts.
func (c *collector) readConsoles(ctx context.Context) ([]diagnose.Fact, error) {
	c.consoles.mu.Lock()
	defer c.consoles.mu.Unlock()
	v := c.view.Load()
	c.consoles.dropRemovedNodes(v)
	texts, failures := make([][]byte, len(v.Plan.Nodes)), make([]error, len(v.Plan.Nodes))
	var reads errgroup.Group
	reads.SetLimit(maxConsoleReads)
	for i, node := range v.Plan.Nodes {
		if c.consoles.followed[node.Name] == nil && v.hasCurrentConsole(node) {
			c.consoles.followed[node.Name] = &console{source: machine.NewConsoleLog(c.Libvirt, c.Host, v.State, node.Name)}
		}
		if followed := c.consoles.followed[node.Name]; followed != nil {
			reads.Go(func() error {
				texts[i], failures[i] = followed.next(ctx, v, node)
				return nil
			})
		}
	}
	_ = reads.Wait()
	// The analyzer gets the texts in the order of the nodes, so that a finding's evidence does not depend on which read was quickest.
	for i, node := range v.Plan.Nodes {
		if len(texts[i]) == 0 {
			continue
		}
		followed := c.consoles.followed[node.Name]
		if followed.log == nil {
			followed.log = c.analyzer.Log(diagnose.LogOptions{Node: node.Name, Console: true, Running: true, FirstBoot: followed.firstBoot})
		}
		_, _ = followed.log.Write(texts[i])
	}
	return nil, errors.Join(failures...)
}

// dropRemovedNodes stops following the nodes that are no longer planned, and withdraws their evidence.
func (s *consoleState) dropRemovedNodes(v *view) {
	for name, followed := range s.followed {
		if _, planned := v.Plan.Node(name); planned {
			continue
		}
		if followed.log != nil {
			followed.log.Report()
		}
		delete(s.followed, name)
	}
}

// hasCurrentConsole reports whether a node's console log describes its present state. That holds
// for a node that is running or has crashed, and for a node that has shut down while others run.
// The log of a node that has yet to start is of an earlier boot.
func (v *view) hasCurrentConsole(node cluster.Node) bool {
	status := v.status[node.Name]
	return status.Active() && status.Reason != hypervisor.ReasonStartingUp ||
		status.Reason == hypervisor.ReasonCrashed ||
		status.Reason == hypervisor.ReasonShutDown && len(v.running()) > 0
}

// next returns what the node has written since the last call. With the node's first text, it also sets firstBoot.
func (c *console) next(ctx context.Context, v *view, node cluster.Node) ([]byte, error) {
	text, err := c.source.Next(ctx)
	if len(text) > 0 && c.log == nil {
		// A log that has been rotated, or that a snapshot has made start again, no longer begins with the first boot.
		c.firstBoot = v.Machines[node.Name].FirstBoot && len(v.Snapshots) == 0 && !c.source.HasRolled(ctx)
	}
	return text, err
}
