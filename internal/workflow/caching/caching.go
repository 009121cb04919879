// Package caching joins clusters to the host's image cache. No failure of the cache fails a cluster.
package caching

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/service"
	"github.com/virtshift/virtshift/internal/service/imagecache"
	"github.com/virtshift/virtshift/internal/workflow/hostservice"
	"github.com/virtshift/virtshift/internal/workflow/project"
)

const step = "cache"

// Join has the service take on a cluster that has not booted. It returns nil if the cluster is to do without.
func Join(ctx context.Context, s hostservice.Service, w *record.Writer, spec *cluster.Spec, image string) *cluster.Cache {
	store := func(repositories []string) error {
		return w.Update(ctx, func(state *record.State) error {
			state.Cached = repositories
			return nil
		})
	}
	if spec.Cache {
		cache, err := join(ctx, s, w.State().Plan, spec, image, store)
		if err == nil {
			s.Events.Progressf(cluster.StepDone, step, "", "the nodes pull the release through %s", cache.Address)
			return cache
		}
		if ctx.Err() == nil {
			s.Events.Progressf(cluster.StepWarning, step, "", "going on without the image cache: %v", err)
		}
	}
	if w.State().Cached != nil {
		_ = store(nil) // The next step that needs the record says what is wrong with it.
	}
	return nil
}

func join(ctx context.Context, s hostservice.Service, plan cluster.Plan, spec *cluster.Spec, image string, store func([]string) error) (*cluster.Cache, error) {
	client, err := s.Connect(ctx)
	if err != nil {
		return nil, err
	}
	releases, err := project.Releases(spec, s.Events)
	if err != nil {
		return nil, err
	}
	images, err := releases.Images(ctx, image)
	if err != nil {
		return nil, err
	}
	repositories := repositoriesOf(images)
	if err := store(repositories); err != nil {
		return nil, err
	}
	cache := &cluster.Cache{
		Address: net.JoinHostPort(plan.CacheHost(), strconv.Itoa(service.CachePort)), Mirrors: map[string]string{},
		Auth: cluster.Secret(imagecache.Auth(releases.Registry.Logins, repositories)),
	}
	for _, repository := range repositories {
		cache.Mirrors[repository] = cache.Address + "/" + imagecache.PathOf(repository)
	}
	listeners, err := s.HandOver(ctx, client)
	if err != nil {
		return nil, err
	}
	if err := listeners.Fault([]netip.AddrPort{service.CacheAddress(plan.Network.Gateway())}); err != nil {
		return nil, err
	}
	cache.CA, err = client.Authority(ctx, plan.Network.Gateway())
	return cache, err
}

func repositoriesOf(images []string) (repositories []string) {
	for _, image := range images {
		if reference, err := name.NewDigest(image); err == nil {
			repositories = append(repositories, reference.Context().Name())
		}
	}
	slices.Sort(repositories)
	return slices.Compact(repositories)
}
