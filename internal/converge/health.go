package converge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/network"
)

// Health is the condition of a cluster as a whole, as libvirt sees it.
type Health string

// The values of Health.
const (
	// Partial means that the cluster is half made, half imported, half removed or half restored.
	Partial Health = "partial"
	Running Health = "running"
	Stopped Health = "stopped"
	// Degraded means that some of the nodes or the network are not running, or that a node is unplugged from its bridge. What the user
	// has stopped or broken on purpose does not count.
	Degraded Health = "degraded"
)

// HealthReport describes the state of a cluster as a whole, and of its nodes.
type HealthReport struct {
	Overall Health
	// Nodes has the status of each node that should be running.
	Nodes     []machine.Status
	Unplugged []cluster.Node
	// Unfiltered are the running nodes whose config server is open to the host, because they have no network filter.
	Unfiltered []cluster.Node
	// ManuallyStopped has the status of each node that the user has stopped with `node stop`.
	ManuallyStopped []machine.Status
}

// InspectHealth finds out which parts of a cluster run. It asks only libvirt and the host, and does not contact the nodes.
func InspectHealth(ctx context.Context, libvirt *hypervisor.Client, h host.Host, state *record.State) (HealthReport, error) {
	return InspectHealthGiven(ctx, libvirt, h, state, nil)
}

// InspectHealthGiven finds out which parts of a cluster run, as InspectHealth does. knownPorts returns the ports of all the host's bridges,
// so that a caller with many clusters reads those ports only once. If knownPorts is nil, the cluster's bridges are read from the host.
func InspectHealthGiven(
	ctx context.Context, libvirt *hypervisor.Client, h host.Host, state *record.State, knownPorts func() machine.BridgePorts,
) (r HealthReport, err error) {
	// Independent questions are asked at once, because each costs a round trip to a remote host.
	var networkActive bool
	var questions errgroup.Group
	questions.Go(func() (err error) {
		r.ManuallyStopped, err = machine.Statuses(ctx, libvirt, state, state.NodesThatAre(record.Impairment.Off))
		return err
	})
	questions.Go(func() (err error) {
		networkActive, err = libvirt.NetworkActive(ctx, state.Network())
		return err
	})
	questions.Go(func() (err error) {
		if r.Nodes, err = machine.Statuses(ctx, libvirt, state, state.NodesToRun()); err != nil {
			return err
		}
		started := machine.Where(r.Nodes, machine.Status.Started)
		questions.Go(func() (err error) {
			r.Unfiltered, err = unfilteredNodes(ctx, libvirt, state, started)
			return err
		})
		plugged := slices.DeleteFunc(slices.Clone(started), func(node cluster.Node) bool {
			return state.Impairment(node.Name).Has(cluster.FaultUnplug)
		})
		r.Unplugged, err = machine.UnpluggedGiven(ctx, libvirt, h, state, plugged, knownPorts)
		return err
	})
	if err := questions.Wait(); err != nil {
		return HealthReport{}, err
	}
	count := map[hypervisor.State]int{}
	unfinished := state.Incomplete() || state.Cloning() || state.Restoring()
	for _, n := range r.Nodes {
		count[StateButForFaults(state, n)]++
		unfinished = unfinished || !state.Machines[n.Name].Booted
	}
	switch {
	case unfinished:
		r.Overall = Partial
	case count[hypervisor.StateStopped] == len(r.Nodes):
		r.Overall = Stopped
	case count[hypervisor.StateRunning] == len(r.Nodes) && networkActive && len(r.Unplugged) == 0:
		r.Overall = Running
	default:
		r.Overall = Degraded
	}
	return r, nil
}

// StateButForFaults returns a node's state, except that a node which the fault "pause" has frozen counts as running. A node that has
// paused itself, as on a full disk, does not.
func StateButForFaults(state *record.State, node machine.Status) hypervisor.State {
	frozen := node.State == hypervisor.StatePaused && node.Reason != hypervisor.ReasonIOError
	if frozen && state.Impairment(node.Name).Has(cluster.FaultPause) {
		return hypervisor.StateRunning
	}
	return node.State
}

// unfilteredNodes returns the running nodes that have a config server and no network filter.
func unfilteredNodes(ctx context.Context, libvirt *hypervisor.Client, state *record.State, running []cluster.Node) ([]cluster.Node, error) {
	open, err := parallel.Map(running, func(node cluster.Node) (bool, error) {
		if node.Role == cluster.RoleWorker || state.Plan.Network.OwnGateway {
			return false, nil
		}
		return machine.LacksFilter(ctx, libvirt, state, node)
	})
	var nodes []cluster.Node
	for i, node := range running {
		if open[i] {
			nodes = append(nodes, node)
		}
	}
	return nodes, err
}

// UnfinishedWork returns a warning, with its remedy, for each command that has begun to change the cluster and has not finished.
func UnfinishedWork(state *record.State) []string {
	warnings := []string{}
	switch {
	case state.Operation.Kind == record.Import:
		warnings = append(warnings, "the import has not finished; if it is no longer running, run the same `virtshift import` again")
	case state.Operation.Kind == record.Remove:
		warnings = append(warnings, fmt.Sprintf("down has not finished; run `virtshift down %s`", state.Instance()))
	case state.Cloning():
		warnings = append(warnings, fmt.Sprintf(
			"the copy has not been finished; if its clone is no longer running, run it again, or run `virtshift down %s`",
			state.Instance()))
	case state.Restoring():
		warnings = append(warnings,
			fmt.Sprintf("the restore of snapshot %s has not finished; `virtshift start` finishes it", state.Operation.Snapshot))
	case state.Saving():
		warnings = append(warnings,
			fmt.Sprintf("the save of snapshot %s has not finished; `virtshift start` gives it up and resumes the nodes",
				state.Operation.Snapshot))
	}
	if state.StoppedForExport {
		warnings = append(warnings,
			"an export has stopped the nodes and has not finished; if it is no longer running, run `virtshift start`")
	}
	return warnings
}

// Warnings lists the cluster's unfinished work and risks, each with its remedy. expiry comes from CurrentExpiry.
func (r HealthReport) Warnings(state *record.State, expiry time.Time) []string {
	warnings := UnfinishedWork(state)
	if len(r.Unplugged) > 0 {
		warnings = append(warnings, fmt.Sprintf("bridge %s has no link to %s; `virtshift start` fixes that, and restarts no node",
			state.Plan.Network.Bridge, record.NodeNames(r.Unplugged)))
	}
	if len(r.Unfiltered) > 0 {
		warnings = append(warnings, fmt.Sprintf("every account on the host can read the pull secret from port %d of %s; "+
			"`virtshift start` closes the port with a network filter, and restarts no node",
			network.ConfigServerPort, record.NodeNames(r.Unfiltered)))
	}
	for _, resized := range state.Resized {
		was, _ := state.Plan.Node(resized.Name)
		warnings = append(warnings, fmt.Sprintf("%s changes at its next start: %s", resized.Name, record.DescribeResize(was, resized)))
	}
	return append(warnings, certificateWarnings(state, expiry, time.Now())...)
}
