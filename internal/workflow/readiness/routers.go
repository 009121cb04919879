package readiness

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// routerInterval is how often a wait asks where the routers run.
const routerInterval = time.Second

// AfterChange waits for a ready cluster to settle again, after the holder of its lock has changed objects in it.
func AfterChange(ctx context.Context, l *target.Locked, api watch.API) error {
	return followRouters(ctx, lockHolder{l.Cluster}, api, func(api watch.API) error { return api.Cluster(ctx) })
}

// followRouters runs a wait, and keeps *.apps on the nodes that have a router meanwhile. It cannot
// leave that to the end, since the console and authentication operators settle only once *.apps reaches a router.
func followRouters(ctx context.Context, records access, api watch.API, wait func(watch.API) error) error {
	if !api.Plan.FollowsRouters() {
		return wait(api)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	follower := &routerFollower{access: records, api: api}
	finished := make(chan struct{})
	var following sync.WaitGroup
	following.Go(func() { follower.run(ctx, finished) })

	api.Routers = follower.addresses
	err := wait(api)
	if err != nil {
		cancel()
	}
	close(finished)
	following.Wait()
	if err != nil || errors.Is(follower.failure, host.ErrLocked) {
		return err
	}
	return follower.failure
}

// routerFollower copies the routers' nodes from the API to the record and to DNS.
type routerFollower struct {
	access
	api watch.API
	// failure is the error of the last attempt to change DNS.
	failure  error
	warnOnce sync.Once

	mu   sync.Mutex
	seen []string
}

// run looks at once, at each interval, and a last time when the wait has finished.
// A wait that finishes within the first interval needs no last look, and so takes no longer than without the follower.
func (f *routerFollower) run(ctx context.Context, finished <-chan struct{}) {
	ticker := time.NewTicker(routerInterval)
	defer ticker.Stop()
	for first := true; ; first = false {
		f.look(ctx)
		select {
		case <-ticker.C:
		case <-finished:
			if !first {
				f.look(ctx)
			}
			return
		}
	}
}

// look leaves DNS as it is while the API or the record cannot be read. The wait reports those faults.
func (f *routerFollower) look(ctx context.Context) {
	nodes, err := f.api.NodesWithRouter(ctx)
	if err != nil {
		return
	}
	f.mu.Lock()
	f.seen = nodes
	f.mu.Unlock()
	state, err := f.state(ctx)
	if err != nil || f.failure == nil && state.HasRouters(nodes) {
		return
	}
	f.failure = f.change(ctx, func(c converge.Cluster) error {
		if c.Record.State().Restoring != "" {
			return nil // The answer may be from the cluster that the restore discards.
		}
		return converge.SetRouters(ctx, c, nodes)
	})
	if f.failure != nil && !errors.Is(f.failure, host.ErrLocked) && ctx.Err() == nil {
		f.warnOnce.Do(func() {
			f.api.Events.Progressf(cluster.StepWarning, "network", "", "*.apps cannot follow the routers: %v", f.failure)
		})
	}
}

// addresses are those at which a route is tried. They include the nodes to which the user has moved the routers.
func (f *routerFollower) addresses(context.Context, string) ([]netip.Addr, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	plan := f.api.Plan
	names := slices.Clone(f.seen)
	for _, node := range plan.RouterNodes() {
		names = append(names, node.Name)
	}
	if len(names) == 0 {
		return nil, errors.New("no node can run a router")
	}
	return plan.AddressesOf(plan.WithRoutersOn(names).WildcardNodes()), nil
}

// wildcardLagsRecord reports whether a probe of DNS may have failed only because a change of the routers was cut short,
// or because an earlier release, which ignores where the routers were seen, has rewritten the record or the network.
func wildcardLagsRecord(state *record.State, probeErr error) bool {
	wrong, isWrong := errors.AsType[*clusternet.WrongAnswer](probeErr)
	if !isWrong || errors.Is(probeErr, clusternet.ErrSilent) || state.Restoring != "" || !state.Plan.FollowsRouters() {
		return false
	}
	return len(state.Plan.RoutersSeenOn) > 0 || strings.HasPrefix(wrong.Name, "*.")
}
