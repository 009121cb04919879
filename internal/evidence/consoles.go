package evidence

import (
	"context"
	"errors"
	"sync"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/diagnose"
	"github.com/virtshift/virtshift/internal/hypervisor"
	"github.com/virtshift/virtshift/internal/machine"
)

type consoleState struct {
	mu       sync.Mutex
	followed map[string]*console
}

type console struct {
	source *machine.ConsoleLog
	log    *diagnose.Log
}

// readConsoles passes on what the nodes have written since the last call.
func (c *collector) readConsoles(ctx context.Context) ([]diagnose.Fact, error) {
	c.consoles.mu.Lock()
	defer c.consoles.mu.Unlock()
	v := c.view.Load()
	for name, console := range c.consoles.followed {
		if _, planned := v.Plan.Node(name); !planned {
			console.log.Report()
			delete(c.consoles.followed, name)
		}
	}
	var failures error
	for _, node := range v.Plan.Nodes {
		// The log of a node that was shut down, or has yet to start, tells of an earlier boot.
		status := v.status[node.Name]
		isCurrent := status.Active() && status.Reason != hypervisor.ReasonStartingUp || status.Reason == hypervisor.ReasonCrashed
		if !isCurrent && c.consoles.followed[node.Name] == nil && (len(v.running()) == 0 || status.Reason != hypervisor.ReasonShutDown) {
			continue
		}
		console := c.console(v, node)
		text, err := console.source.Next(ctx)
		_, _ = console.log.Write(text)
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

func (c *collector) console(v *view, node cluster.Node) *console {
	if c.consoles.followed == nil {
		c.consoles.followed = map[string]*console{}
	}
	if c.consoles.followed[node.Name] == nil {
		c.consoles.followed[node.Name] = &console{
			source: machine.NewConsoleLog(c.Libvirt, v.Record, node.Name),
			log:    c.analyzer.Log(diagnose.LogOptions{Node: node.Name, Console: true}),
		}
	}
	return c.consoles.followed[node.Name]
}
