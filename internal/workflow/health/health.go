// Package health says how a cluster stands.
package health

import (
	"context"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Overall is what libvirt says of a cluster as a whole.
type Overall string

// The values of Overall.
const (
	// Partial is half made, half removed or half restored.
	Partial Overall = "partial"
	Running Overall = "running"
	Stopped Overall = "stopped"
	// Degraded has some nodes, or its network, not running, or a node unplugged.
	Degraded Overall = "degraded"
)

// Report is one look at a cluster.
type Report struct {
	Overall Overall
	// Nodes are those that should run now.
	Nodes     []machine.Status
	Unplugged []cluster.Node
	// LeftOff are the nodes that the user has stopped one by one.
	LeftOff []machine.Status
}

// Libvirt is what a look needs.
type Libvirt interface {
	machine.Libvirt
	NetworkActive(context.Context, hypervisor.Network) (bool, error)
}

// Inspect asks libvirt and its host, and not the nodes.
func Inspect(ctx context.Context, libvirt Libvirt, h host.Host, state *record.State) (r Report, err error) {
	if r.Nodes, err = machine.Statuses(ctx, libvirt, state, state.NodesToRun()); err != nil {
		return r, err
	}
	if r.LeftOff, err = machine.Statuses(ctx, libvirt, state, state.NodesLeftOff()); err != nil {
		return r, err
	}
	networkActive, err := libvirt.NetworkActive(ctx, state.Network())
	if err != nil {
		return r, err
	}
	if r.Unplugged, err = machine.Unplugged(ctx, libvirt, h, state, machine.Where(r.Nodes, machine.Status.Started)); err != nil {
		return r, err
	}
	count := map[hypervisor.State]int{}
	unfinished := state.Removing || state.Restoring != ""
	for _, n := range r.Nodes {
		count[n.State]++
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

// Warnings says what is unfinished or at risk, each with what to do. It takes the CurrentExpiry.
func (r Report) Warnings(state *record.State, expiry time.Time) []string {
	warnings := []string{}
	switch {
	case state.Removing && state.Importing != "":
		warnings = append(warnings, "the import has not finished; if it is no longer running, run the same `virtshift import` again")
	case state.Removing:
		warnings = append(warnings, fmt.Sprintf("down has not finished; run `virtshift down %s`", state.Plan.Name))
	case state.Restoring != "":
		warnings = append(warnings, fmt.Sprintf("the restore of snapshot %s has not finished; `virtshift start` finishes it", state.Restoring))
	case state.Saving != "":
		warnings = append(warnings, fmt.Sprintf("the save of snapshot %s has not finished; `virtshift start` gives it up and resumes the nodes", state.Saving))
	}
	if state.StoppedForExport {
		warnings = append(warnings,
			"an export has stopped the nodes and has not finished; if it is no longer running, run `virtshift start`")
	}
	if len(r.Unplugged) > 0 {
		warnings = append(warnings, fmt.Sprintf("bridge %s has no link to %s; `virtshift start` mends that, and restarts no node", state.Plan.Network.Bridge, record.NodeNames(r.Unplugged)))
	}
	for _, resized := range state.Resized {
		was, _ := state.Plan.Node(resized.Name)
		warnings = append(warnings, fmt.Sprintf("%s changes at its next start: %s", resized.Name, record.DescribeResize(was, resized)))
	}
	return append(warnings, certificateWarnings(state, expiry, time.Now())...)
}
