package readiness

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/guest/nodecerts"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/host/dnsclient"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/health"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

const (
	// steadyAfterPause is short because no pod has had to start: the operators run on, and need only the time to look.
	steadyAfterPause = 2 * time.Second
	// steadyAfterExpiry outlasts the minute in which the operators drop an expired signer, which restarts the API servers.
	steadyAfterExpiry = 90 * time.Second
)

// API is the way to watch a cluster as a record has it. The caller closes its client.
func API(c *target.Cluster, state *record.State, events cluster.Sink) (watch.API, error) {
	client, err := c.Files.API(state.Plan, c.Host)
	if err != nil {
		return watch.API{}, err
	}
	api := watch.API{
		Client: client, Plan: state.Plan, Events: events, PoweredOn: map[string]time.Time{}, Resumed: map[string]bool{},
		Unverified: map[string]bool{}, SteadyFor: steadyFor(state),
		Dial: c.Host.Dial, Routers: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return routers(ctx, c.Host, state.Plan, name)
		},
	}
	for name, machine := range state.Machines {
		api.PoweredOn[name], api.Resumed[name] = machine.Started, !machine.Resumed.IsZero()
		api.Unverified[name] = state.Stale || !machine.Started.IsZero()
	}
	nodes := nodecerts.Cluster{Host: c.Host, Plan: state.Plan, SSHKey: c.Files.SSHKey()}
	api.Kubelets = nodes
	if state.Bootstrapped() {
		api.Recovery = nodes.RecoveryClient
	}
	return api, nil
}

// LooksReady reports whether a cluster is at the stage that up asked for, as far as one look can tell.
func LooksReady(ctx context.Context, c *target.Cluster) bool {
	state := c.State
	if state.Stage != cluster.StageCluster || c.Files.NeedKubeconfig() != nil {
		return state.Reached.AtLeast(state.Stage)
	}
	api, err := API(c, state, nil)
	if err != nil {
		return false
	}
	defer api.Client.Close()
	return state.Bootstrapped() && api.LooksReady(ctx)
}

// withAPI waits for the API and then for more, approving nodes all the while.
func (w waiter) withAPI(ctx context.Context, state *record.State, more func(context.Context, watch.API) error) error {
	api, err := API(w.Cluster, state, w.events)
	if err != nil {
		return err
	}
	defer api.Client.Close()
	api.ClockBehind = w.clockBehind
	if err := api.Reachable(ctx); err != nil {
		return err
	}
	grace := kube.ForbiddenGrace
	if !state.Bootstrapped() {
		grace = kube.ForbiddenGraceInBootstrap
	}
	return api.Client.WhilePermitted(ctx, grace, func(ctx context.Context) error {
		return whileApproving(ctx, api, func(ctx context.Context, api watch.API) error {
			if err := w.givePullSecret(ctx, api, state); err != nil {
				return err
			}
			return more(ctx, api)
		})
	})
}

func whileApproving(ctx context.Context, api watch.API, more func(context.Context, watch.API) error) error {
	ctx, cancel := context.WithCancel(ctx)
	approver := api.Approve(ctx)
	defer approver.Wait()
	defer cancel()
	if err := more(ctx, api); err != nil {
		return err
	}
	return approver.Idle(ctx)
}

// renewing reports whether the cluster has been started or resumed with certificates that have expired.
func renewing(state *record.State) bool {
	expiry := health.Expiry(state)
	return state.Reached != cluster.StageCluster && !expiry.IsZero() && time.Now().After(expiry)
}

// steadyFor is how long the operators must stay settled. Once the install's signers have expired, a signer
// may have done so while the masters were away, and the operators begin to replace it only after their return.
func steadyFor(state *record.State) time.Duration {
	mastersWereAway := state.Stale || slices.ContainsFunc(state.Plan.NodesOf(cluster.RoleMaster), func(master cluster.Node) bool {
		return !state.Machines[master.Name].Started.IsZero()
	})
	switch {
	case onlyPaused(state):
		return steadyAfterPause
	case mastersWereAway && !state.AssetsExpire.IsZero() && time.Now().After(state.AssetsExpire):
		return steadyAfterExpiry
	}
	return watch.InstallerSteadyFor
}

// onlyPaused reports whether a cluster that was ready has been through nothing but a short pause since.
func onlyPaused(state *record.State) (paused bool) {
	for _, machine := range state.Machines {
		if !machine.Started.IsZero() {
			return false
		}
		paused = paused || !machine.Resumed.IsZero()
	}
	return paused && !state.Stale && !state.CertificatesExpire.IsZero() && !renewing(state)
}

// routers asks the network's DNS where the user's own option answers for *.apps.
func routers(ctx context.Context, h host.Host, plan cluster.Plan, name string) (addresses []netip.Addr, err error) {
	if plan.OwnsWildcard() {
		addresses = plan.AddressesOf(plan.RouterNodes())
	} else {
		resolver := dnsclient.Client{Host: h, Server: plan.Network.Gateway()}
		defer resolver.Close()
		reply, err := resolver.Ask(ctx, name, dns.TypeA)
		if err != nil {
			return nil, err
		}
		for _, answer := range reply.Answer {
			if a, ok := answer.(*dns.A); ok {
				address, _ := netip.AddrFromSlice(a.A)
				addresses = append(addresses, address.Unmap())
			}
		}
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("%s has no address", name)
	}
	return addresses, nil
}
