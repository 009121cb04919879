package recovery_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/memlibvirt"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
)

// slowGuests go off some time after the first press of their power buttons.
type slowGuests struct {
	converge.Libvirt
	needs   map[string]time.Duration
	pressed *sync.Map
}

func (g slowGuests) ShutDownDomain(ctx context.Context, domain hypervisor.Domain) error {
	first, _ := g.pressed.LoadOrStore(domain.Name, time.Now())
	if time.Since(first.(time.Time)) < g.needs[strings.TrimPrefix(domain.Name, "demo-")] {
		return nil
	}
	return g.Libvirt.ShutDownDomain(ctx, domain)
}

func TestMastersHaveTheWholeTimeoutToShutDown(t *testing.T) {
	const timeout, inTime, never = 5 * time.Minute, 290 * time.Second, time.Hour
	for name, c := range map[string]struct {
		worker, master time.Duration
		overdue        []string
	}{
		"both are slow":    {inTime, inTime, nil},
		"the worker hangs": {never, inTime, []string{"worker-0"}},
		"the master hangs": {0, never, []string{"master-0"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := rig{T: t, libvirt: memlibvirt.New(), point: name}
			r.must(r.up())
			var overdue, warned []string
			r.must(r.locked(recovery.Keep, func(ctx context.Context, locked converge.Cluster) (err error) {
				locked.Libvirt = slowGuests{locked.Libvirt, map[string]time.Duration{"worker-0": c.worker, "master-0": c.master}, new(sync.Map)}
				locked.Events = func(event cluster.Event) {
					if event.State == cluster.StepWarning {
						warned = append(warned, event.Node)
					}
				}
				overdue, err = converge.Stop(ctx, locked, timeout)
				return err
			}))
			if !slices.Equal(overdue, c.overdue) || !slices.Equal(warned, c.overdue) {
				t.Errorf("%s: %v were forced off, with warnings for %v; want %v", name, overdue, warned, c.overdue)
			}
		})
	}
}
