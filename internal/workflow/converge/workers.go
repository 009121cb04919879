package converge

import (
	"context"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// CheckWorkers refuses a plan, which differs from the record's in its workers, that could not be carried out.
func CheckWorkers(ctx context.Context, c Cluster, plan cluster.Plan, force bool) error {
	state := c.Record.State()
	before, count := len(state.Plan.NodesOf(cluster.RoleWorker)), len(plan.NodesOf(cluster.RoleWorker))
	if need := state.RouterWorkers(); state.Booted() && count < min(before, need) && !force {
		return fault.Invalid("the routers need %d workers, since the masters of cluster %s cannot run them", need, plan.Name).
			Remedy("keep that many, or use `virtshift scale --workers %d --force`", count)
	}
	if state.Booted() && count < before {
		if err := CheckNodes(ctx, c, state.Plan.NodesOf(cluster.RoleWorker)[count:], ToDiscard); err != nil {
			return err
		}
	}
	if state.Booted() && count > before {
		if err := c.Members.CanAdd(); err != nil {
			return err
		}
	}
	return CheckNames(ctx, c.Libvirt, state, plan)
}

// SetWorkers stores a plan that CheckWorkers has passed, once the workers that leave are drained. Apply carries it out.
func SetWorkers(ctx context.Context, c Cluster, plan cluster.Plan, force bool) error {
	state := c.Record.State()
	before, count := state.Plan.NodesOf(cluster.RoleWorker), len(plan.NodesOf(cluster.RoleWorker))
	var err error
	// The cluster has most likely renewed them, and the wait that follows would say otherwise.
	if count != len(before) && time.Now().After(state.CertificatesExpire) {
		if err := RecordCertificates(ctx, c); err != nil {
			return err
		}
	}
	switch {
	case count < len(before):
		err = c.Members.Drain(ctx, state, before[count:], force)
	case count > len(before):
		// A worker that an interrupted scale was removing goes first, so that it comes back new.
		err = DropRemovedNodes(ctx, c)
	}
	if err != nil {
		return err
	}
	return c.Record.Update(ctx, func(state *record.State) error {
		if !state.Booted() {
			state.InstalledWorkers = count
		}
		state.SetPlan(plan)
		return nil
	})
}
