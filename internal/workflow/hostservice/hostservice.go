// Package hostservice keeps the host service in step with a cluster, and says when it is not.
package hostservice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/service"
)

// Service is the one of a host.
type Service struct {
	Host host.Host
	// Records is nil for a libvirt that has none of the host's clusters.
	Records record.Source
	// Program is a virtshift with which to start it, where there is no systemd.
	Program string
	Events  cluster.Sink
}

// Connect starts the service if it can and must. The clusters may have changed while it was away, so it is then told of them.
func (s Service) Connect(ctx context.Context) (service.Client, error) {
	client, err := service.Connect(ctx, s.Host)
	if err == nil && !client.IsReplaceable() {
		return client, nil
	}
	client, err = service.Ensure(ctx, s.Host, s.Program, s.Events)
	if err != nil {
		return client, err
	}
	_, _ = s.HandOver(ctx, client) // A command that depends on the table hands it over again, and reports the failure.
	return client, nil
}

// HandOver tells a service of every cluster that the host has now.
func (s Service) HandOver(ctx context.Context, client service.Client) (service.Listeners, error) {
	if s.Records == nil {
		return client.Listeners(ctx)
	}
	return client.Sync(ctx, s.Records)
}

// errOutdated is the fault of a balancer that dials port 22623 from a source port which the nodes' filter drops.
var errOutdated = errors.New("the host service is of an older version, which cannot reach the nodes' config servers")

// sync is HandOver, and starts the service first if asked to.
func (s Service) sync(ctx context.Context, start bool) (service.Listeners, error) {
	var client service.Client
	var err error
	if start {
		client, err = service.Ensure(ctx, s.Host, s.Program, s.Events)
	} else {
		client, err = service.Connect(ctx, s.Host)
	}
	if err != nil {
		return nil, err
	}
	return s.HandOver(ctx, client)
}

// Sync implements converge.Service. Only the balancer is worth failing for.
func (s Service) Sync(ctx context.Context, state *record.State) error {
	needs := service.NeedsOf(state)
	if !state.Booted() {
		needs.Cache = nil // Making the assets decides it again.
	}
	listeners, err := s.sync(ctx, len(needs.All()) > 0)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil && len(needs.Balancer) > 0 && s.isOutdated(ctx) {
		return fault.New("%w", errOutdated).Remedy("run `virtshift preflight --fix`, or restart `virtshift serve` if you run it yourself")
	}
	if err := faultOf(needs.Balancer, listeners, err); err != nil {
		return fault.New("the cluster has no load balancer, since %w", err).Remedy("run `virtshift preflight --only load-balancer`")
	}
	for _, warning := range warningsOf(needs, listeners, err) {
		s.Events.Progressf(cluster.StepWarning, "service", "", "%s", warning)
	}
	return nil
}

func (s Service) isOutdated(ctx context.Context) bool {
	client, err := service.Connect(ctx, s.Host)
	return err == nil && client.IsOutdated()
}

// faultOf says why some addresses are not served, given an answer of the service.
func faultOf(addresses []netip.AddrPort, listeners service.Listeners, err error) error {
	if len(addresses) == 0 {
		return nil
	}
	return cmp.Or(err, listeners.Fault(addresses))
}

func warningsOf(needs service.Needs, listeners service.Listeners, err error) (warnings []string) {
	warn := func(addresses []netip.AddrPort, effect string) {
		if err := faultOf(addresses, listeners, err); err != nil {
			warnings = append(warnings, effect+", since "+strings.ReplaceAll(err.Error(), "\n", "; "))
		}
	}
	warn(needs.Balancer, "the load balancer is down")
	warn(needs.Exposed, "other machines cannot reach the cluster")
	warn(needs.Cache, "the nodes pull from the source")
	return warnings
}

// Inspect has a warning for each thing that a cluster needs of the service and does not get, and for an exposure that should have ended.
func Inspect(ctx context.Context, h host.Host, state *record.State) (warnings []string, balancerDown bool) {
	needs := service.NeedsOf(state)
	var listeners service.Listeners
	client, err := service.Connect(ctx, h)
	switch {
	case err == nil:
		listeners, err = client.Listeners(ctx)
	case len(needs.All()) > 0:
		err = service.Explain(ctx, h)
	}
	warnings = warningsOf(needs, listeners, err)
	if address := client.Exposes(state.UUID); address.IsValid() && !state.Exposed.IsValid() {
		warnings = append(warnings, fmt.Sprintf("the cluster is still exposed at %s; `virtshift expose --remove` ends that", address))
	}
	if err := client.Fault(nil); err != nil && len(needs.All()) > 0 {
		warnings = append(warnings, err.Error())
	}
	return warnings, faultOf(needs.Balancer, listeners, err) != nil
}

// Dependents names the clusters that need the service. If a record cannot be read, the error says so.
func Dependents(ctx context.Context, records record.Source) (names []string, err error) {
	states, err := record.LoadAll(ctx, records)
	for _, state := range states {
		if len(service.NeedsOf(state).All()) > 0 {
			names = append(names, state.Plan.Name)
		}
	}
	return names, err
}
