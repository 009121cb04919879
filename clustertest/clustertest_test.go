//go:build integration

package clustertest_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/clustertest"
	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/fixtures/tiny"
	"github.com/virtshift/virtshift/provision"
)

func TestMain(m *testing.M) { sandbox.Main(m, sandbox.Options{}) }

func tinyDir(t *testing.T) string {
	t.Helper()
	image, _, err := tiny.Image()
	dir := sandbox.TempDir(t)
	const ignition = `{"ignition": {"version": "3.2.0"}}`
	for name, text := range map[string]string{
		"install-config.yaml": lab.InstallConfig("demo", 1, 0),
		"virtshift.yaml":      lab.Settings("64MiB", "64MiB") + "image: {source: " + image + "}\n",
		"bootstrap.ign":       ignition, "master.ign": ignition, "worker.ign": ignition,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOnlyTheMakerOfAClusterRemovesIt(t *testing.T) {
	options := clustertest.Options{Dir: tinyDir(t), Snapshot: "clean", Stage: cluster.StageStarted}
	target := provision.Options{Dir: options.Dir}
	t.Run("maker", func(t *testing.T) {
		clustertest.New(t, options)
		if _, err := provision.Scale(t.Context(), target, provision.ScaleOptions{Workers: 1}); err != nil {
			t.Fatal(err)
		}
		t.Run("reuser", func(t *testing.T) { clustertest.New(t, options) })
		if status, err := provision.Status(t.Context(), target); err != nil || status.State != provision.StateRunning || len(status.Nodes) != 2 {
			t.Fatalf("want the two nodes of the snapshot running; got %+v, %v", status, err)
		}
	})
	if _, err := provision.Status(t.Context(), target); !errors.Is(err, provision.ErrNoCluster) {
		t.Fatalf("the cluster outlived the test that made it: %v", err)
	}
}

const dirVariable = "CLUSTERTEST_DIR"

// TestPackagesTakeTurns runs itself in three processes, as go test does with packages. Each has two parallel tests.
func TestPackagesTakeTurns(t *testing.T) {
	if dir := os.Getenv(dirVariable); dir != "" {
		for _, node := range []string{"bootstrap", "master-0"} {
			t.Run(node, func(t *testing.T) {
				t.Parallel()
				useAlone(t, dir, node)
			})
		}
		return
	}
	dir := tinyDir(t)
	t.Cleanup(func() {
		_, _ = provision.Down(context.Background(), provision.Options{Dir: dir}, provision.DownOptions{})
	})
	var packages sync.WaitGroup
	for range 3 {
		packages.Go(func() {
			command := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^TestPackagesTakeTurns$")
			command.Env = append(os.Environ(), dirVariable+"="+dir)
			if out, err := command.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
	packages.Wait()
}

func useAlone(t *testing.T, dir, node string) {
	c := clustertest.New(t, clustertest.Options{Dir: dir, Snapshot: "clean", Keep: true, Stage: cluster.StageStarted})
	expectOff := func(want ...string) {
		t.Helper()
		status, err := provision.Status(t.Context(), provision.Options{Dir: dir})
		var off []string
		for _, n := range status.Nodes {
			if n.State != "running" {
				off = append(off, n.Name)
			}
		}
		if err != nil || !slices.Equal(off, want) {
			t.Fatalf("%q are off, want %q: %v", off, want, err)
		}
	}
	expectOff()
	if err := errors.Join(c.RebootNode(t.Context(), node, true), c.StopNode(t.Context(), node, true)); err != nil {
		t.Fatal(err)
	}
	expectOff(node)
}

func TestAChangedConfigIsFollowedOrNamed(t *testing.T) {
	options := clustertest.Options{Dir: tinyDir(t), Snapshot: "clean", Stage: cluster.StageStarted}
	clustertest.New(t, options)
	write := func(config string) {
		if err := os.WriteFile(filepath.Join(options.Dir, "install-config.yaml"), []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(lab.InstallConfig("demo", 1, 1))
	for _, name := range []string{"the change", "the new snapshot"} {
		t.Run(name, func(t *testing.T) {
			clustertest.New(t, options)
			if status, err := provision.Status(t.Context(), provision.Options{Dir: options.Dir}); err != nil || len(status.Nodes) != 3 {
				t.Fatalf("want a worker more; got %+v, %v", status.Nodes, err)
			}
		})
	}
	write(lab.InstallConfig("demo", 3, 1))
	if _, err := clustertest.Open(t.Context(), options); err == nil || !strings.Contains(err.Error(), "was 1, now 3") {
		t.Fatalf("got %v", err)
	}
}

// failed is a test that says it has failed, and has not.
type failed struct{ testing.TB }

func (failed) Failed() bool { return true }

func TestAFailureLeavesABundle(t *testing.T) {
	options := clustertest.Options{Dir: tinyDir(t), Stage: cluster.StageStarted, BundleDir: t.TempDir()}
	t.Run("of a test", func(t *testing.T) { clustertest.New(failed{t}, options) })

	ctx := t.Context()
	options.Stage, options.Events = cluster.StageSSH, func(e cluster.Event) {
		if e.Step == "ssh" && e.Node == "master-0" {
			_ = exec.CommandContext(ctx, "virsh", "--connect", "qemu:///system", "destroy", "demo-master-0").Run()
		}
	}
	_, err := clustertest.Open(ctx, options)
	if bundles, _ := os.ReadDir(options.BundleDir); len(bundles) != 2 || !errors.Is(err, cluster.ErrNotReady) || !strings.Contains(err.Error(), bundles[1].Name()) {
		t.Fatalf("the bundles are %v, and the error is %v", bundles, err)
	}
}

func TestAClusterStartsFromAnExport(t *testing.T) {
	source, file := provision.Options{Dir: tinyDir(t)}, filepath.Join(t.TempDir(), "demo.vsx")
	t.Run("the install", func(t *testing.T) {
		clustertest.New(t, clustertest.Options{Dir: source.Dir, Stage: cluster.StageStarted})
		_, stopErr := provision.Stop(t.Context(), source, 0)
		_, refusal := provision.Export(t.Context(), source, file, provision.ExportOptions{})
		if !errors.Is(refusal, provision.ErrPullSecret) || !errors.Is(refusal, cluster.ErrInvalid) {
			t.Fatalf("an export with no consent gave %v", refusal)
		}
		_, err := provision.Export(t.Context(), source, file, provision.ExportOptions{WithPullSecret: true})
		if errors.Join(stopErr, err) != nil {
			t.Fatal(stopErr, err)
		}
	})
	options := clustertest.Options{Dir: filepath.Join(t.TempDir(), "absent"), Export: file, Snapshot: "clean", Stage: cluster.StageStarted}
	target := provision.Options{Dir: options.Dir}
	for _, name := range []string{"into no directory", "into the one that is left"} {
		t.Run(name, func(t *testing.T) {
			clustertest.New(t, options)
			t.Run("reuser", func(t *testing.T) { clustertest.New(t, options) })
			if snapshots, err := provision.Snapshots(t.Context(), target); err != nil || len(snapshots) != 1 || snapshots[0].Bytes == 0 {
				t.Fatalf("got %+v, %v", snapshots, err)
			}
		})
		if _, err := provision.Status(t.Context(), target); !errors.Is(err, provision.ErrNoCluster) {
			t.Fatalf("the cluster outlived the test that imported it: %v", err)
		}
	}
}
