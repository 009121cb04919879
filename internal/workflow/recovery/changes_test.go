package recovery_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/memlibvirt"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/snapshot"
)

func (r rig) edit(change func(*record.State)) {
	r.Helper()
	r.must(r.locked(recovery.Keep, func(ctx context.Context, c converge.Cluster) error {
		return c.Record.Update(ctx, func(state *record.State) error {
			change(state)
			return nil
		})
	}))
}

func TestAReplacedLayerIsDeletedOnlyAfterAFlush(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]func(rig) error{
		"delete":  func(r rig) error { return r.delete("a") },
		"restore": func(r rig) error { return r.restore("a") },
	} {
		r := rig{T: t, libvirt: memlibvirt.New(), point: name}
		r.must(r.up())
		r.must(r.scale(0))
		r.must(r.locked(recovery.Run, converge.RemoveBootstrap))
		r.must(r.save("a"))
		replaced, flushedFirst := r.state().Machines["master-0"].Disk, false
		r.onFlush = func() { flushedFirst = flushedFirst || r.state().Machines["master-0"].Disk == replaced }
		r.must(command(r))
		if r.expectNoFile(replaced); !flushedFirst {
			t.Errorf("%s let go of %s before its replacement was on disk", name, replaced)
		}
	}
}

func TestASaveCountsMemoryThatIsInSwap(t *testing.T) {
	t.Parallel()
	r := rig{T: t, libvirt: memlibvirt.New()}
	r.must(r.up())
	r.libvirt.ResidentMiB, r.libvirt.FreeBytes = 100, 2<<30
	r.hostFiles = map[string]string{"/proc/meminfo": "SwapTotal:       8388608 kB\nSwapFree:        4194304 kB\n"}
	if err := r.save("a"); err == nil || !strings.Contains(err.Error(), "needs about 4.4 GiB") {
		t.Errorf("with 4 GiB in swap: %v", err)
	}
	r.hostFiles["/proc/meminfo"] = "SwapTotal:       8388608 kB\nSwapFree:        8388608 kB\n"
	r.must(r.save("a"))
}

func TestASnapshotSaysHowItsHostHasChanged(t *testing.T) {
	t.Parallel()
	const cpuinfo = "processor\t: 0\nmodel name\t: Xeon\nmicrocode\t: 0x1\nflags\t\t: fpu rtm\n\nprocessor\t: 1\n"
	saved := map[string]string{"/proc/cpuinfo": cpuinfo, "/proc/sys/kernel/osrelease": "6.1\n"}
	r := rig{T: t, libvirt: memlibvirt.New(), hostFiles: saved}
	r.must(r.up())
	r.must(r.save("a"))
	for _, c := range []struct{ file, text, want string }{
		{"/proc/cpuinfo", cpuinfo, ""},
		{"/proc/cpuinfo", "", ""},
		{"/proc/cpuinfo", strings.Replace(cpuinfo, "Xeon", "EPYC", 1), "CPU from Xeon to EPYC"},
		{"/proc/cpuinfo", strings.Replace(cpuinfo, "0x1", "0x2", 1), "microcode from 0x1 to 0x2"},
		{"/proc/cpuinfo", strings.Replace(cpuinfo, " rtm", "", 1), "the digest of the CPU's flags"},
		{"/proc/sys/kernel/osrelease", "6.2\n", "kernel from 6.1 to 6.2"},
	} {
		r.hostFiles = maps.Clone(saved)
		r.hostFiles[c.file] = c.text
		r.must(r.locked(recovery.Keep, func(ctx context.Context, locked converge.Cluster) error {
			got, err := snapshot.HostChanges(ctx, locked, r.state().Snapshots[0])
			if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
				t.Errorf("got %q, want %q", got, c.want)
			}
			return err
		}))
	}
}

func TestAnInterruptedRestoreOfDisksLoadsNoMemory(t *testing.T) {
	prepare := func(r rig) {
		upWithData(r)
		r.must(r.scale(0))
		r.must(r.save("a"))
		r.writeMasterDisk("later")
		r.must(r.libvirt.DeleteVolume(r.Context(), r.state().Volume("master-0.memory")))
	}
	restoreDisks := func(r rig) error {
		return r.locked(recovery.Keep, func(ctx context.Context, c converge.Cluster) error { return snapshot.Restore(ctx, c, "a", true) })
	}
	failCalls(t, 3, prepare, restoreDisks, func(r rig, _ memlibvirt.Failure, err error) {
		begun := r.state().Restoring != "" && r.state().BeforeRestore != nil
		r.must(r.start())
		if got := r.expectRunning("bootstrap, master-0"); got != "data" && (err == nil || begun || got != "later") {
			r.Fatalf("%s: the master's disk holds %q", r.point, got)
		}
	})
}

func TestARestoreSetsOnlyTheSizesThatDiffer(t *testing.T) {
	t.Parallel()
	r := rig{T: t, libvirt: memlibvirt.New()}
	upWithData(r)
	r.must(r.save("a"))
	master, _ := r.state().Plan.Node("master-0")
	r.edit(func(state *record.State) {
		state.Resized = []cluster.Node{cluster.Overrides{"master": {Size: cluster.Size{CPUs: 7}}}.Apply(master)}
	})
	r.must(errors.Join(r.stop(), r.start()))
	definition, err := r.libvirt.DomainDefinition(r.Context(), r.state().Domain("master-0"))
	r.must(err)
	definition.Memory.Value = 12345
	r.must(r.libvirt.DefineDomain(r.Context(), definition))

	r.must(r.restore("a"))
	definition, err = r.libvirt.DomainDefinition(r.Context(), r.state().Domain("master-0"))
	if r.must(err); int(definition.VCPU.Value) != master.CPUs || definition.Memory.Value != 12345 {
		t.Errorf("the master has %d CPUs and %d MiB", definition.VCPU.Value, definition.Memory.Value)
	}
}

func TestASnapshotWithNoWorkerCountNeverMakesUpRemoveWorkers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ saved, configured, want int }{{saved: 1, configured: 2, want: 1}, {saved: 2, configured: 1, want: 1}} {
		r := rig{T: t, libvirt: memlibvirt.New()}
		r.must(errors.Join(r.up(), r.scale(c.saved), r.save("a")))
		r.edit(func(state *record.State) {
			state.Snapshots[0].ConfiguredWorkers, state.Config.Workers = nil, c.configured
		})
		if r.must(r.restore("a")); r.state().Config.Workers != c.want {
			t.Errorf("%+v: got %d", c, r.state().Config.Workers)
		}
	}
}

func TestAMergeWaitsForALostLayerButTheSnapshotIsDeleted(t *testing.T) {
	t.Parallel()
	r := rig{T: t, libvirt: memlibvirt.New()}
	upWithData(r)
	r.must(errors.Join(r.save("a"), r.stop()))
	state := r.state()
	r.must(r.libvirt.DeleteVolume(r.Context(), state.Volume(state.Machines["worker-0"].Disk)))
	if r.must(r.delete("a")); r.has("a") || !slices.Contains(r.libvirt.Files(), "worker-0.qcow2") {
		t.Fatalf("the files are %v", r.libvirt.Files())
	}
	r.must(r.start())
	r.expect(allNodes, "data")
}
