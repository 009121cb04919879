package recovery_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/memlibvirt"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
)

const allNodes = "bootstrap, master-0, worker-0"

func upWithData(r rig) {
	r.must(r.up())
	r.writeMasterDisk("data")
}

func (r rig) expect(nodes, masterDisk string) {
	r.Helper()
	if got := r.expectRunning(nodes); got != masterDisk {
		r.Fatalf("%s: the master's disk holds %q, want %q", r.point, got, masterDisk)
	}
}

func TestAFailedUpIsFinishedByUp(t *testing.T) {
	failEachCall(t, func(rig) {}, rig.up, func(r rig, _ memlibvirt.Failure, _ error) {
		r.must(r.up())
		r.expect(allNodes, "")
		r.expectCleanDown()
	})
}

func TestAFailedUpIsRemovedByDown(t *testing.T) {
	failEachCall(t, func(rig) {}, rig.up, func(r rig, _ memlibvirt.Failure, _ error) { r.expectCleanDown() })
}

func TestAFailedDownIsFinishedByDown(t *testing.T) {
	failEachCall(t, upWithData, rig.down, func(r rig, failure memlibvirt.Failure, _ error) {
		// If libvirt refuses to end the transient view of its logs, down only warns.
		pools, _ := r.libvirt.Pools(r.Context())
		if failure == memlibvirt.Refused && len(pools) == 1 && pools[0].Name == "virtshift-qemu-logs" {
			r.must(r.libvirt.StopPool(r.Context(), pools[0]))
		}
		r.expectCleanDown()
	})
}

func TestAFailedRemovalOfBootstrapIsFinished(t *testing.T) {
	remove := func(r rig) error { return r.locked(recovery.Run, converge.RemoveBootstrap) }
	failEachCall(t, upWithData, remove, func(r rig, _ memlibvirt.Failure, _ error) {
		r.must(remove(r))
		r.expect("master-0, worker-0", "data")
		r.expectNoFile("bootstrap")
		r.expectCleanDown()
	})
}

func (r rig) expectNoFile(part string) {
	r.Helper()
	if files := r.libvirt.Files(); slices.ContainsFunc(files, func(name string) bool { return strings.Contains(name, part) }) {
		r.Fatalf("%s: %s is left in %v", r.point, part, files)
	}
}

func TestAFailedScaleUpIsFinished(t *testing.T) {
	failEachCall(t, upWithData, func(r rig) error { return r.scale(2) }, func(r rig, _ memlibvirt.Failure, _ error) {
		r.must(r.scale(2))
		r.expect(allNodes+", worker-1", "data")
		r.expectCleanDown()
	})
}

func TestAFailedScaleDownIsFinished(t *testing.T) {
	failEachCall(t, upWithData, func(r rig) error { return r.scale(0) }, func(r rig, _ memlibvirt.Failure, _ error) {
		r.must(r.scale(0))
		r.expect("bootstrap, master-0", "data")
		r.expectNoFile("worker")
		r.expectCleanDown()
	})
}

func TestAFailedSaveIsWholeOrAbsent(t *testing.T) {
	failEachCall(t, upWithData, func(r rig) error { return r.save("a") }, func(r rig, failure memlibvirt.Failure, err error) {
		if failure == memlibvirt.Killed {
			r.must(r.start())
		}
		r.expect(allNodes, "data")
		if err != nil && len(r.state().Snapshots) == 0 {
			r.expectNoFile("memory")
			r.must(r.save("a"))
		}
		r.writeMasterDisk("later")
		r.must(r.restore("a"))
		r.expect(allNodes, "data")
		r.expectCleanDown()
	})
}

func TestAFailedRestoreLeavesTheOldClusterOrTheSnapshots(t *testing.T) {
	prepare := func(r rig) {
		upWithData(r)
		r.must(r.save("a"))
		r.must(r.scale(2))
		r.writeMasterDisk("later")
	}
	failEachCall(t, prepare, func(r rig) error { return r.restore("a") }, func(r rig, _ memlibvirt.Failure, err error) {
		saysOld := err != nil && (strings.Contains(err.Error(), "unchanged") || strings.Contains(err.Error(), "back on the disks"))
		if err != nil && !saysOld {
			r.must(r.start())
		}
		if saysOld || err != nil && len(r.state().Plan.Nodes) == 4 {
			r.expect(allNodes+", worker-1", "later")
		} else {
			r.expect(allNodes, "data")
		}
		r.expectCleanDown()
	})
}

func TestASaveThatWouldPassLibvirtsDepthIsRefused(t *testing.T) {
	t.Parallel()
	r := rig{T: t, libvirt: memlibvirt.New()}
	upWithData(r)
	r.must(r.locked(recovery.Keep, func(ctx context.Context, c converge.Cluster) error {
		return c.Record.Update(ctx, func(state *record.State) error {
			state.Layers = map[string]string{"master-0.qcow2": "1"}
			for n := 1; n < 197; n++ {
				state.Layers[strconv.Itoa(n)] = strconv.Itoa(n + 1)
			}
			for _, layer := range state.Layers {
				state.Snapshots = append(state.Snapshots, record.Snapshot{Name: layer, Nodes: []record.SnapshotNode{{Node: state.Plan.Nodes[1], Storage: record.Storage{Disk: layer}}}})
			}
			return nil
		})
	}))
	state := r.state()
	for _, layer := range state.Layers {
		r.must(r.libvirt.CreateOverlay(r.Context(), state.Pool(), layer, "", 1<<30))
	}
	r.must(r.save("199th-layer"))
	if err := r.save("one-more"); !errors.Is(err, cluster.ErrInvalid) || !strings.Contains(err.Error(), "200 layers") {
		t.Errorf("got %v", err)
	}
}

func TestAWriterNeverOverwritesAnotherCommandsRecord(t *testing.T) {
	t.Parallel()
	r := rig{T: t, libvirt: memlibvirt.New()}
	upWithData(r)
	moveTo := func(dir string) func(context.Context, converge.Cluster) error {
		return func(ctx context.Context, c converge.Cluster) error {
			return c.Record.Update(ctx, func(state *record.State) error {
				state.Dir = dir
				return nil
			})
		}
	}
	// The rig's locks exclude nobody, like one that has been lost.
	other := func(context.Context, converge.Cluster) error { return r.locked(recovery.Keep, moveTo("/theirs")) }
	if err := r.locked(recovery.Keep, moveTo("/first"), other, moveTo("/stale")); !errors.Is(err, host.ErrLockLost) || r.state().Dir != "/theirs" {
		t.Errorf("got %v, and the record says %s", err, r.state().Dir)
	}
}

func TestAFailedResizeIsFinishedByStart(t *testing.T) {
	prepare := func(r rig) {
		upWithData(r)
		r.must(r.libvirt.ForceOffDomain(r.Context(), r.state().Domain("master-0")))
		r.must(r.locked(recovery.Keep, func(ctx context.Context, c converge.Cluster) error {
			return c.Record.Update(ctx, func(state *record.State) error {
				state.Resized = []cluster.Node{cluster.Overrides{"master": {Size: cluster.Size{CPUs: 7}, DisksGiB: []int64{2, 1}}}.Apply(state.Plan.Nodes[1])}
				return nil
			})
		}))
	}
	failEachCall(t, prepare, rig.start, func(r rig, _ memlibvirt.Failure, _ error) {
		r.must(r.start())
		r.expect(allNodes, "data")
		live, err := r.libvirt.DomainXML(r.Context(), r.state().Domain("master-0"))
		if r.must(err); live.VCPU.Value != 7 || len(live.Devices.Disks) != 3 || len(live.Devices.Interfaces) != 2 {
			r.Fatalf("%s: the master has %d CPUs, %d disks and %d NICs", r.point, live.VCPU.Value, len(live.Devices.Disks), len(live.Devices.Interfaces))
		}
		r.expectCleanDown()
	})
}
