package provision

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/addresses"
	"github.com/virtshift/virtshift/internal/host"
)

// subnetsInUse leaves out what it cannot read; preflight reports that.
func (s *session) subnetsInUse(ctx context.Context) []netip.Prefix {
	var routes, networks []addresses.Claim
	if s.host != nil {
		routes, _ = addresses.Routes(ctx, s.host)
	}
	if s.libvirt != nil {
		networks, _ = addresses.Subnets(ctx, s.libvirt)
	}
	var used []netip.Prefix
	for _, claim := range slices.Concat(routes, networks) {
		used = append(used, claim.Prefix)
	}
	return used
}

// planAndReserve is plan for a cluster that is about to be made. Until its
// network is defined, a lock keeps other commands from choosing the same subnet.
func (s *session) planAndReserve(ctx context.Context, p *project) (plan cluster.Plan, release func(), err error) {
	var avoid []netip.Prefix
	for {
		plan, err := s.plan(ctx, p, avoid)
		if err != nil || p.spec.MachineNetwork.IsValid() {
			return plan, func() {}, err
		}
		subnet := plan.Network.CIDR
		release, err := s.host.TryLock(ctx, "subnet-"+subnet.Addr().String())
		if err != nil && !errors.Is(err, host.ErrLocked) {
			return plan, nil, err
		}
		if err == nil {
			// The last holder may have defined its network since we looked.
			networks, err := addresses.Subnets(ctx, s.libvirt)
			if err == nil && !slices.ContainsFunc(networks, func(c addresses.Claim) bool { return c.Prefix.Overlaps(subnet) }) {
				return plan, release, nil
			}
			if release(); err != nil {
				return plan, nil, err
			}
		}
		avoid = append(avoid, subnet)
	}
}
