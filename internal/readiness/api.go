package readiness

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/converge"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/guest/nodecerts"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/network"
)

const (
	// steadyAfterPause is how long the operators must stay settled after a short pause. No pod has restarted, so the operators only need
	// a moment to notice any change.
	steadyAfterPause = 2 * time.Second
	// steadyAfterExpiry is how long the operators must stay settled when a signer may have expired. They drop an expired signer within a
	// minute, which restarts the API servers.
	steadyAfterExpiry = 90 * time.Second
)

// API returns a watch.API for the cluster that a record describes. The caller closes its Client.
func API(c *handle.Cluster, state *record.State, events cluster.Sink) (watch.API, error) {
	client, err := c.Files.API(state.Plan.WithNodes(state.APIServers()), c.Host)
	if err != nil {
		return watch.API{}, err
	}
	dialer := network.NewDialer(c.Host, state.Plan)
	api := watch.API{
		Client: client, Plan: state.Plan, Events: events, PoweredOn: map[string]time.Time{}, Resumed: map[string]time.Time{},
		Unverified: map[string]bool{}, SteadyFor: steadyFor(state),
		DialContext: dialer.DialContext, Routers: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return routers(ctx, dialer, state.Plan, name)
		},
	}
	for name, machine := range state.Machines {
		api.PoweredOn[name], api.Resumed[name] = machine.Started, machine.Resumed
		api.Unverified[name] = state.Stale || !machine.Started.IsZero()
		// What the API says of a node may date from before a fault, so the node must prove itself anew, as after a pause.
		if since := state.RecoveringSince(name); !since.IsZero() {
			api.Resumed[name], api.Unverified[name] = slices.MaxFunc([]time.Time{machine.Resumed, since}, time.Time.Compare), true
		}
	}
	nodes := nodecerts.Nodes{Host: c.Host, Plan: state.Plan, SSHKey: c.Files.SSHKey()}
	api.Kubelets = nodes
	if state.Bootstrapped() {
		api.Recovery = nodes.RecoveryClient
	}
	return api, nil
}

// LooksReady reports whether a cluster is at the stage that up asked for. It checks once, and does not wait.
func LooksReady(ctx context.Context, c *handle.Cluster) bool {
	state := c.State()
	if len(state.Faults) > 0 {
		return false
	}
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

// withAPI waits for the API, and then calls the function more. While more runs, the nodes' certificate requests are approved.
func (w waiter) withAPI(ctx context.Context, state *record.State, more func(context.Context, watch.API) error) error {
	api, err := API(w.Cluster, state, w.events)
	if err != nil {
		return err
	}
	defer api.Client.Close()
	api.ClockBehind, api.Client.Polls = w.clockBehind, w.rechecking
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
	expiry := converge.CertificateExpiry(state)
	return state.Reached != cluster.StageCluster && !expiry.IsZero() && time.Now().After(expiry)
}

// steadyFor returns how long the operators must stay settled. The period is longest when the masters were stopped or paused and the
// install's first signers have expired, because the operators replace an expired signer only after the masters are back.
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

// onlyPaused reports whether a short pause is all that has happened to the cluster since it was last ready.
func onlyPaused(state *record.State) (paused bool) {
	if state.LastFaultEnd().After(state.RecoveredFrom) {
		return false
	}
	for _, machine := range state.Machines {
		if !machine.Started.IsZero() {
			return false
		}
		paused = paused || !machine.Resumed.IsZero()
	}
	return paused && !state.Stale && !state.CertificatesExpire.IsZero() && !renewing(state)
}

// routers returns the addresses that a route's name leads to. They come from the plan, unless the user has set a dnsmasq option of their
// own for *.apps. In that case routers asks the network's DNS.
func routers(ctx context.Context, dialer network.Dialer, plan cluster.Plan, name string) (addresses []netip.Addr, err error) {
	if plan.OwnsWildcard() {
		addresses = plan.AddressesOf(plan.RouterNodes())
	} else {
		resolver := dialer.DNSClient()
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
		return nil, fmt.Errorf("%s has no address in the network's DNS; correct or remove your dnsmasq option for *.apps", name)
	}
	return addresses, nil
}
