// Package clustertest gives Go tests a clean OpenShift cluster: installed once,
// and reset from a snapshot in seconds.
//
//	func TestOperator(t *testing.T) {
//		c := clustertest.New(t, clustertest.Options{Dir: "testdata/cluster", Snapshot: "clean", Keep: true})
//		config, err := c.RESTConfig(t.Context())
//		...
//	}
//
// Tests that name one cluster take turns with it, also across the packages of a go test.
// A first install takes 30 to 50 minutes, so give go test a -timeout to match.
// The directory example has a program that runs as it is.
package clustertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
	// If the directory has changed since, the cluster is brought up to date and saved again.
	// It is also saved again after a restore that had to heal it, so that only the first test waits.
	Snapshot string
	// Keep leaves a cluster that Open made running for the next time. One that
	// was there before is always left.
	Keep bool
	// Stage is how far to bring the cluster. Empty means cluster.StageCluster.
	Stage cluster.Stage
	// Timeout bounds each wait for the cluster. Zero means provision.DefaultTimeout.
	Timeout time.Duration
	// BundleDir is where a failure leaves a bundle. Empty means the system's temporary directory.
	BundleDir string
	// Events may be nil.
	Events cluster.Sink
	// Export, if set, is a file from `virtshift export`. When the cluster does not exist it is
	// imported from there in place of an install, and fills Dir, which may be empty or absent.
	Export string
}

// Cluster is a running cluster. It is not safe for concurrent use.
type Cluster struct {
	options  Options
	target   provision.Options
	made     bool
	releases []func()
	endLease func()
}

// New is Open for a test: it logs findings and finished steps, fails the test
// on an error, and closes the cluster when the test ends. A test that fails leaves a bundle.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	if options.Events == nil {
		options.Events = func(e cluster.Event) {
			if e.State != cluster.StepWorking {
				t.Log(e.Step, e.Node, e.Message)
			}
		}
	}
	c, err := open(t.Context(), options, t.Name())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		if t.Failed() {
			t.Log(c.gather(ctx))
		}
		if err := c.Close(ctx); err != nil {
			t.Error(err)
		}
	})
	return c
}

// Open waits until no other process uses the directory's cluster, and then brings
// it up or reuses it. If that fails, it leaves a bundle and cleans up as Close does.
func Open(ctx context.Context, options Options) (*Cluster, error) { return open(ctx, options, "") }

func open(ctx context.Context, options Options, test string) (*Cluster, error) {
	c := &Cluster{options: options, target: provision.Options{
		Dir: options.Dir, URI: options.URI, Events: options.Events, LockTimeout: cmp.Or(options.Timeout, provision.DefaultTimeout),
	}}
	var err error
	leased := c.target
	if options.Export != "" {
		if leased.Cluster, err = provision.ExportedName(ctx, options.Export); err != nil {
			return nil, err
		}
	}
	if c.endLease, err = takeLease(ctx, leased, test); err != nil {
		return nil, err
	}
	if err := c.prepare(ctx); err != nil {
		if ctx.Err() == nil && !errors.Is(err, cluster.ErrInvalid) && !errors.Is(err, cluster.ErrPreflight) {
			err = fmt.Errorf("%w\n%s", err, c.gather(ctx))
		}
		return nil, errors.Join(err, c.Close(context.WithoutCancel(ctx)))
	}
	return c, nil
}

func (c *Cluster) prepare(ctx context.Context) error {
	snapshots, err := provision.Snapshots(ctx, c.target)
	c.made = errors.Is(err, provision.ErrNoCluster)
	if c.options.Export != "" && (c.made || errors.Is(err, cluster.ErrInvalid)) {
		_, err := provision.Import(ctx, c.target, c.options.Export, provision.ImportOptions{Timeout: c.options.Timeout})
		// An import that is refused has left nothing to take down.
		if c.made = !errors.Is(err, cluster.ErrInvalid) && !errors.Is(err, cluster.ErrPreflight); err != nil {
			return err
		}
	}
	at := slices.IndexFunc(snapshots, func(s provision.Snapshot) bool { return s.Name == c.options.Snapshot })
	if at < 0 {
		return c.bringUp(ctx)
	}
	if !snapshots[at].Outdated {
		return c.Restore(ctx, c.options.Snapshot)
	}
	if _, err := c.restore(ctx, c.options.Snapshot); err != nil {
		return err
	}
	c.options.Events.Progressf(cluster.StepNote, "snapshot", "", "the files in %s have changed since %s was saved", c.options.Dir, c.options.Snapshot)
	return c.bringUp(ctx)
}

// gather says where the bundle is, or why there is none.
func (c *Cluster) gather(ctx context.Context) string {
	// Two tests may fail within the second that names a bundle.
	name := "virtshift-" + time.Now().Format("20060102-150405.000") + ".tar.gz"
	bundle, err := provision.Gather(ctx, c.target, filepath.Join(cmp.Or(c.options.BundleDir, os.TempDir()), name))
	if err != nil {
		return fmt.Sprint("no bundle was written: ", err)
	}
	return "the bundle is " + bundle.Path
}

// bringUp makes the cluster follow its files, and then saves its snapshot.
func (c *Cluster) bringUp(ctx context.Context) error {
	_, err := provision.Up(ctx, c.target, provision.UpOptions{Stage: c.options.Stage, Timeout: c.options.Timeout})
	if err != nil || c.options.Snapshot == "" {
		return err
	}
	return c.save(ctx, c.options.Snapshot)
}

// save makes or replaces a snapshot. It first renews certificates that are about to expire, as a new cluster's do within a day.
func (c *Cluster) save(ctx context.Context, snapshot string) error {
	status, err := provision.Status(ctx, c.target)
	if err != nil {
		return err
	}
	expiring := !status.CertificatesExpire.IsZero() && time.Until(status.CertificatesExpire) < provision.RenewWithin
	ready := status.RequestedStage == cluster.StageCluster
	options := provision.SaveOptions{Replace: true, Timeout: c.options.Timeout, RenewCertificates: expiring && ready}
	_, err = provision.SaveSnapshotWith(ctx, c.target, snapshot, options)
	if !errors.Is(err, provision.ErrNoLogin) {
		return err
	}
	c.options.Events.Progressf(cluster.StepWarning, "certificates", "", "%s is saved with certificates that expire soon: %v", snapshot, err)
	options.RenewCertificates = false
	_, err = provision.SaveSnapshotWith(ctx, c.target, snapshot, options)
	return err
}

// Restore returns the cluster to a snapshot. Watches and other open connections to it break.
// If the snapshot was old enough that the cluster had to heal, the healed cluster replaces it, so the next restore is quick.
func (c *Cluster) Restore(ctx context.Context, snapshot string) error {
	outcome, err := c.restore(ctx, snapshot)
	if err != nil || !outcome.Healed {
		return err
	}
	return c.save(ctx, snapshot)
}

func (c *Cluster) restore(ctx context.Context, snapshot string) (provision.Outcome, error) {
	return provision.RestoreSnapshot(ctx, c.target, snapshot, provision.RestoreOptions{Timeout: c.options.Timeout})
}

// StopNode shuts a node down, or with force cuts its power. It stays off until StartNode or Restore.
func (c *Cluster) StopNode(ctx context.Context, node string, force bool) error {
	_, err := provision.StopNode(ctx, c.target, node, provision.NodeOptions{Force: force, Timeout: c.options.Timeout})
	return err
}

// StartNode runs a node again, and waits for the cluster.
func (c *Cluster) StartNode(ctx context.Context, node string) error {
	_, err := provision.StartNode(ctx, c.target, node, provision.NodeOptions{Timeout: c.options.Timeout})
	return err
}

// RebootNode is StopNode and then StartNode.
func (c *Cluster) RebootNode(ctx context.Context, node string, force bool) error {
	_, err := provision.RebootNode(ctx, c.target, node, provision.NodeOptions{Force: force, Timeout: c.options.Timeout})
	return err
}

// RESTConfig is the administrator's. It needs no DNS, and works until Close.
// It names one master, so ask again after stopping any.
func (c *Cluster) RESTConfig(ctx context.Context) (*rest.Config, error) {
	config, release, err := provision.RESTConfig(ctx, c.target)
	if err == nil {
		c.releases = append(c.releases, release)
	}
	return config, err
}

// Close takes the cluster down if Open made it, unless Keep is set, and lets the next test have it.
func (c *Cluster) Close(ctx context.Context) error {
	defer c.endLease()
	for _, release := range c.releases {
		release()
	}
	c.releases = nil
	if !c.made || c.options.Keep {
		return nil
	}
	c.made = false // By a second Close, the cluster may be another test's.
	_, err := provision.Down(ctx, c.target, provision.DownOptions{})
	return err
}
