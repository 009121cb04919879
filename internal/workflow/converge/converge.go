// Package converge makes libvirt agree with a cluster's record: one ordered list of
// resources, forwards for up and backwards for down.
package converge

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// Libvirt is the part of *hypervisor.Client that a cluster needs.
type Libvirt interface {
	record.Store
	clusternet.Libvirt
	machine.Libvirt
	Version(context.Context) (hypervisor.Version, error)
	Drops() int64
}

// Media is what the nodes are installed from.
type Media interface {
	EnsureImage(context.Context) error
	EnsureAssets(context.Context) error
	// RemoveFiles deletes what this machine keeps of the cluster.
	RemoveFiles(context.Context) error
}

// Members is what must be done inside the cluster as nodes come, go and resume.
type Members interface {
	// CanAdd says why no new node could be configured, or is nil.
	CanAdd() error
	// Configurer returns a function that makes nodes' Ignition configs, and may be called for several at once.
	Configurer(context.Context, *record.State) func(cluster.Node) ([]byte, error)
	Drain(ctx context.Context, state *record.State, workers []cluster.Node, force bool) error
	// Forget only warns when it fails.
	Forget(ctx context.Context, state *record.State, removed []cluster.Node)
	// CatchUp sets the clocks of resumed nodes, and returns the longest pause that they showed. It only warns when it fails.
	CatchUp(ctx context.Context, state *record.State, resumed []cluster.Node) time.Duration
	// FreeMemory has the running nodes give their page caches back to the host, as far as they can.
	FreeMemory(context.Context, *record.State)
	// CertificatesExpire asks the nodes, and is zero unless all of them answer.
	CertificatesExpire(context.Context, *record.State) time.Time
}

// Service is what keeps running on the host for a cluster.
type Service interface {
	// Sync makes it agree with the stored record, and starts it if the cluster needs it.
	Sync(context.Context, *record.State) error
}

// Cluster is a cluster whose lock is held, with the means to change it.
type Cluster struct {
	Libvirt Libvirt
	Host    host.Host
	Record  *record.Writer
	Events  cluster.Sink
	Media   Media
	Members Members
	Service Service
	// Prove is clusternet.Prove, but for tests that have no dnsmasq.
	Prove func(context.Context, host.Host, cluster.Plan) error
}

// resource is one thing that a cluster has. Either function may be nil, and both may be called again.
type resource struct {
	ensure, remove func(context.Context) error
}

// resources is everything but the record, which comes before all and goes
// last. Apply goes down the list and Destroy up it. A row is done at once.
func resources(c Cluster, storage *storage) [][]resource {
	network := &network{Cluster: c}
	syncService := func(ctx context.Context) error { return c.Service.Sync(ctx, c.Record.State()) }
	return [][]resource{
		{{syncService, func(ctx context.Context) error {
			_ = syncService(ctx) // A service that misses this has closed the ports already, since the nodes are gone.
			return nil
		}}},
		{
			{network.ensure, network.remove},
			{storage.ensure, storage.remove},
			{c.Media.EnsureImage, nil}, // Other clusters share it.
			{c.Media.EnsureAssets, c.Media.RemoveFiles},
			{nil, func(ctx context.Context) error { return removeLogs(ctx, c, c.Record.State().MachineNames()) }},
		},
		{{network.ensure, nil}}, // The assets say where the routers run, which may change *.apps.
		{{func(ctx context.Context) error { return deleteRemovedNodes(ctx, c) }, nil}},
		{{func(ctx context.Context) error { return runNodes(ctx, c, c.Record.State().NodesToRun()) }, func(ctx context.Context) error { return removeDomains(ctx, c) }}},
		{{network.ensure, nil}}, // With IPv6 alone, DNS can be proved only now.
	}
}

// Apply makes everything that the record names exist and run.
func Apply(ctx context.Context, c Cluster) error {
	return RetryOnReconnect(ctx, c, func() error {
		for _, row := range resources(c, &storage{Cluster: c}) {
			steps, ctx := errgroup.WithContext(ctx)
			for _, r := range row {
				if r.ensure != nil {
					steps.Go(func() error { return r.ensure(ctx) })
				}
			}
			if err := steps.Wait(); err != nil {
				return err
			}
		}
		return nil
	})
}

// Destroy removes all that the record names. It goes on past errors, and keeps
// the record until the rest is gone. It returns the paths of other people's files in the pool.
func Destroy(ctx context.Context, c Cluster) (kept []string, err error) {
	name, storage := c.Record.State().Plan.Name, &storage{Cluster: c}
	c.Events.Progressf(cluster.StepWorking, "down", "", "removing cluster %s", name)
	err = RetryOnReconnect(ctx, c, func() error {
		// A full disk may refuse the record, and that is just when people need down.
		err := c.Record.Update(ctx, func(state *record.State) error {
			state.Removing, state.Importing = true, ""
			return nil
		})
		if isFinal(ctx, err) {
			return err
		}
		var failures error
		for _, row := range slices.Backward(resources(c, storage)) {
			row = slices.DeleteFunc(row, func(r resource) bool { return r.remove == nil })
			failures = errors.Join(failures, parallel.Each(row, func(r resource) error { return r.remove(ctx) }))
			if isFinal(ctx, failures) {
				break
			}
		}
		if failures != nil {
			return failures
		}
		return c.Record.Delete(ctx)
	})
	if err == nil {
		c.Events.Progressf(cluster.StepDone, "down", "", "removed cluster %s", name)
	}
	return storage.kept, err
}
