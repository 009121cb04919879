package converge

import (
	"context"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// SetRouters stores the nodes on which routers were seen, and points *.apps at those nodes.
func SetRouters(ctx context.Context, c Cluster, nodes []string) error {
	before := c.Record.State().Plan
	err := c.Record.Update(ctx, func(state *record.State) error {
		state.SetRouters(nodes)
		return nil
	})
	if err != nil {
		return err
	}
	if err := SyncWildcard(ctx, c); err != nil {
		return err
	}
	if plan := c.Record.State().Plan; !slices.Equal(plan.Records, before.Records) {
		c.Events.Progressf(cluster.StepNote, "network", "", "*.apps now leads to %s", record.NodeNames(plan.WildcardNodes()))
	}
	return nil
}

// SyncWildcard makes the network's DNS follow a change of the routers in the record. It goes on for a moment after a
// cancellation, because libvirt changes a node's entry by deleting and adding it, and the entry has the node's other names too.
func SyncWildcard(ctx context.Context, c Cluster) error {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(UndoTimeout, cancel) })
	defer stop()
	c.Events = nil // The network has been reported as done already.
	return (&network{Cluster: c}).ensure(lasting)
}
