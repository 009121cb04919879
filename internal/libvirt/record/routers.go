package record

import "slices"

// SetRouters notes the nodes on which routers were seen. A node that is left off does
// not count, although the API lists its pods for minutes after the node has stopped.
func (r *State) SetRouters(nodes []string) {
	running := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return r.Machines[node].LeftOff })
	r.Plan = r.Plan.WithRoutersOn(running)
}

// ForgetRouterOn takes a node that stops or boots off the list of the nodes where routers were seen.
// Once that list is empty, *.apps names every node where a router can run.
func (r *State) ForgetRouterOn(node string) {
	if i := slices.Index(r.Plan.RoutersSeenOn, node); i >= 0 {
		r.SetRouters(slices.Delete(slices.Clone(r.Plan.RoutersSeenOn), i, i+1))
	}
}

// HasRouters reports whether SetRouters with these nodes would change nothing.
func (r *State) HasRouters(nodes []string) bool {
	next := *r
	next.SetRouters(nodes)
	return slices.Equal(next.Plan.RoutersSeenOn, r.Plan.RoutersSeenOn)
}
