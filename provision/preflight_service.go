package provision

import (
	"context"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/host/hostchange"
	"github.com/virtshift/virtshift/internal/service"
	"github.com/virtshift/virtshift/internal/workflow/hostservice"
)

const serviceDataStays = "the image cache and its certificates stay for the next --fix; " +
	"`sudo rm -r /var/cache/virtshift` on the libvirt host frees the cache's space"

func isForService(c hostchange.Change) bool { return c.Check == "cache" || c.Check == "load-balancer" }

// briefService hands the clusters to a service that Fix has just installed or upgraded. If it cannot, up and start do.
func briefService(ctx context.Context, options Options) {
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	if service.CanRunInBackground(ctx, conn.Host) {
		return
	}
	s := conn.Service(nil)
	if client, err := s.Connect(ctx); err == nil {
		_, _ = s.HandOver(ctx, client)
	}
}

// spareService takes out of some changes those that a cluster still needs for the host service, and notes that.
func (m *Mending) spareService(ctx context.Context, options Options, h host.Host, changes []hostchange.Change) []hostchange.Change {
	if !slices.ContainsFunc(changes, isForService) {
		return changes
	}
	dependents, err := serviceDependents(ctx, options)
	reason := "these clusters need them: " + strings.Join(dependents, ", ")
	if len(dependents) == 0 {
		// Where the records cannot be read, the service's own table decides.
		listeners, _ := service.Look(ctx, h)
		if err == nil || len(listeners) == 0 {
			return changes
		}
		reason = "it serves clusters whose records cannot be read: " + err.Error()
	}
	rest := slices.DeleteFunc(slices.Clone(changes), func(c hostchange.Change) bool {
		return isForService(c) && (c.Cluster == "" || err != nil || slices.Contains(dependents, c.Cluster))
	})
	if len(rest) < len(changes) {
		m.Notes = append(m.Notes, "the host service and its ports stay, since "+reason)
	}
	return rest
}

func serviceDependents(ctx context.Context, options Options) ([]string, error) {
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return hostservice.Dependents(ctx, conn.Libvirt)
}
