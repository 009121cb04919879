package install

import (
	"context"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// startBeforeDrain starts the nodes that stay in a plan with fewer workers, and waits for the API, which
// removing a worker needs. A leaving worker that is off stays off, since the host may have no room for it.
func startBeforeDrain(ctx context.Context, l *target.Locked, plan cluster.Plan) error {
	state := l.Record.State()
	workers, remaining := state.Plan.NodesOf(cluster.RoleWorker), len(plan.NodesOf(cluster.RoleWorker))
	if remaining >= len(workers) || !state.Bootstrapped() || l.Files.NeedKubeconfig() != nil {
		return nil
	}
	if !state.HasQuorum() {
		return fault.Invalid("no worker can be removed while `virtshift node stop` keeps %s off", record.NodeNames(state.NodesLeftOff())).
			Remedy("run `virtshift start` first")
	}
	statuses, err := machine.Statuses(ctx, l.Libvirt, state, state.NodesToRun())
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(statuses, func(node machine.Status) bool { return node.State != hypervisor.StateRunning }) {
		return nil
	}
	leavingAndOff := machine.Where(statuses, func(node machine.Status) bool {
		return !node.Active() && slices.Contains(workers[remaining:], node.Node)
	})
	err = l.Record.Update(ctx, func(state *record.State) error {
		state.SetLeftOff(true, leavingAndOff...)
		// Preflight has judged the new sizes, so the nodes must boot with those.
		state.Resized = slices.DeleteFunc(slices.Clone(plan.Nodes), func(node cluster.Node) bool {
			return slices.Contains(state.Plan.Nodes, node)
		})
		return nil
	})
	if err != nil {
		return err
	}
	if err := converge.Apply(ctx, l.Cluster); err != nil {
		return err
	}
	api, err := readiness.API(l.View(), l.Record.State(), l.Events)
	if err != nil {
		return err
	}
	defer api.Client.Close()
	return api.Reachable(ctx)
}
