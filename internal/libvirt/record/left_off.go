package record

import (
	"maps"
	"slices"

	"github.com/virtshift/virtshift/cluster"
)

// NodesLeftOff lists the nodes that the user has stopped one by one.
func (r *State) NodesLeftOff() []cluster.Node {
	return slices.DeleteFunc(slices.Clone(r.Plan.Nodes), func(node cluster.Node) bool { return !r.Machines[node.Name].LeftOff })
}

// SetLeftOff notes whether nodes are to stay off.
func (r *State) SetLeftOff(off bool, nodes ...cluster.Node) {
	for _, node := range nodes {
		machine := r.Machines[node.Name]
		machine.LeftOff = off
		r.Machines[node.Name] = machine
		if off {
			r.ForgetRouterOn(node.Name)
		}
	}
}

// WithEveryNodeDue is a copy in which no node is left off.
func (r *State) WithEveryNodeDue() *State {
	next := *r
	next.Machines = maps.Clone(r.Machines)
	next.SetLeftOff(false, r.NodesLeftOff()...)
	return &next
}

// HasQuorum reports whether more than half of the masters are due to run, as etcd needs.
func (r *State) HasQuorum() bool {
	return 2*len(r.Plan.WithNodes(r.NodesToRun()).NodesOf(cluster.RoleMaster)) > len(r.Plan.NodesOf(cluster.RoleMaster))
}
