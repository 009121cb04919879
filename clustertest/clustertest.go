// Package clustertest gives Go tests a clean OpenShift cluster: installed once,
// and reset from a snapshot in seconds.
//
//	func TestOperator(t *testing.T) {
//		c := clustertest.New(t, clustertest.Options{Dir: "testdata/cluster", Snapshot: "clean", Keep: true})
//		config, err := c.RESTConfig(t.Context())
//		...
//	}
//
// A first install takes 30 to 50 minutes, so give go test a -timeout to match.
// The directory example has a program that runs as it is.
package clustertest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/provision"
)

// Options describe the cluster that a test wants.
type Options struct {
	// Dir is the cluster directory.
	Dir string
	// URI is libvirt's, in place of the one in Dir or the environment.
	URI string
	// Snapshot, if set, is restored when the cluster has it, and otherwise saved once the cluster is up.
	Snapshot string
	// Keep leaves a cluster that Open made running for the next time. One that
	// was there before is always left.
	Keep bool
	// Stage is how far to bring the cluster. Empty means cluster.StageCluster.
	Stage cluster.Stage
	// Timeout bounds each wait for the cluster. Zero means provision.DefaultTimeout.
	Timeout time.Duration
	// Events may be nil.
	Events cluster.Sink
}

// Cluster is a running cluster. It is not safe for concurrent use.
type Cluster struct {
	options  Options
	target   provision.Options
	made     bool
	releases []func()
}

// New is Open for a test: it logs findings and finished steps, fails the test
// on an error, and closes the cluster when the test ends.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	if options.Events == nil {
		options.Events = func(e cluster.Event) {
			if e.State != cluster.StepWorking {
				t.Log(e.Step, e.Node, e.Message)
			}
		}
	}
	c, err := Open(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(context.WithoutCancel(t.Context())); err != nil {
			t.Error(err)
		}
	})
	return c
}

// Open brings the directory's cluster up, or reuses it. If that fails, it cleans up as Close does.
func Open(ctx context.Context, options Options) (*Cluster, error) {
	c := &Cluster{options: options, target: provision.Options{Dir: options.Dir, URI: options.URI, Events: options.Events}}
	snapshots, err := provision.Snapshots(ctx, c.target)
	c.made = errors.Is(err, provision.ErrNoCluster)
	if slices.ContainsFunc(snapshots, func(s provision.Snapshot) bool { return s.Name == options.Snapshot }) {
		err = c.Restore(ctx, options.Snapshot)
	} else {
		err = c.bringUp(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close(context.WithoutCancel(ctx)))
	}
	return c, nil
}

func (c *Cluster) bringUp(ctx context.Context) error {
	_, err := provision.Up(ctx, c.target, provision.UpOptions{Stage: c.options.Stage, Timeout: c.options.Timeout})
	if err != nil || c.options.Snapshot == "" {
		return err
	}
	_, err = provision.SaveSnapshot(ctx, c.target, c.options.Snapshot, c.options.Timeout)
	return err
}

// Restore returns the cluster to a snapshot. Watches and other open connections to it break.
func (c *Cluster) Restore(ctx context.Context, snapshot string) error {
	_, err := provision.RestoreSnapshot(ctx, c.target, snapshot, provision.RestoreOptions{Timeout: c.options.Timeout})
	return err
}

// RESTConfig is the administrator's. It needs no DNS, and works until Close.
func (c *Cluster) RESTConfig(ctx context.Context) (*rest.Config, error) {
	config, release, err := provision.RESTConfig(ctx, c.target)
	if err == nil {
		c.releases = append(c.releases, release)
	}
	return config, err
}

// Close takes the cluster down if Open made it, unless Keep is set.
func (c *Cluster) Close(ctx context.Context) error {
	for _, release := range c.releases {
		release()
	}
	c.releases = nil
	if !c.made || c.options.Keep {
		return nil
	}
	_, err := provision.Down(ctx, c.target, provision.DownOptions{})
	return err
}
