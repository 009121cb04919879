package recovery_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/fixtures/memlibvirt"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/snapshot"
)

func (r rig) masterLayers() (count int) {
	for _, name := range r.libvirt.Files() {
		if strings.HasPrefix(name, "master-0.") && strings.HasSuffix(name, ".qcow2") {
			count++
		}
	}
	return count
}

func (r rig) has(snapshot string) bool {
	return slices.ContainsFunc(r.state().Snapshots, func(s record.Snapshot) bool { return s.Name == snapshot })
}

func TestAFailedDeleteHarmsNeitherTheClusterNorOtherSnapshots(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]func(rig) error{"running": rig.start, "stopped": rig.stop} {
		t.Run(name, func(t *testing.T) {
			prepare := func(r rig) {
				r.must(r.up())
				r.must(r.scale(0))
				for _, name := range []string{"a", "b"} {
					r.writeMasterDisk(name)
					r.must(r.save(name))
				}
				r.writeMasterDisk("now")
				r.must(before(r))
			}
			failCalls(t, 3, prepare, func(r rig) error { return r.delete("b") }, func(r rig, _ memlibvirt.Failure, _ error) {
				r.writeMasterDisk("later")
				// With no QEMU left to ask, only the definition says whether the master had pivoted.
				r.must(r.libvirt.ForceOffDomain(r.Context(), r.state().Domain("master-0")))
				r.must(r.start())
				r.expect("bootstrap, master-0", map[string]string{"running": "later", "stopped": "now"}[name])
				r.must(r.restore("a"))
				r.expect("bootstrap, master-0", "a")
				r.expectCleanDown()
			})
		})
	}
}

func TestRandomSavesRestoresAndDeletesKeepEveryDisk(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2 * rounds * rounds) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := rig{T: t, libvirt: memlibvirt.New()}
		r.must(r.up())
		now, saved := "", map[string]string{}
		for step := range 25 {
			name := strconv.Itoa(step)
			r.point = "seed " + strconv.FormatUint(seed, 10) + ", step " + name
			if random.IntN(3) > 0 { // A layer with nothing in it shows whether those beneath are right.
				now = name
				r.writeMasterDisk(now)
			}
			if random.IntN(3) == 0 {
				r.must(r.stop())
			}
			names := slices.Sorted(maps.Keys(saved))
			switch choice := random.IntN(8); {
			case choice < 3 || len(names) == 0:
				saved[name] = now
				r.must(r.save(name))
			case choice < 5:
				name = names[random.IntN(len(names))]
				now = saved[name]
				r.must(r.restore(name))
			default:
				name = names[random.IntN(len(names))]
				r.libvirt.FailAt(1+random.IntN(120), memlibvirt.Killed, func() { _ = r.delete(name) })
				if !r.has(name) {
					delete(saved, name)
				}
			}
			r.must(r.start())
			r.expect(allNodes, now)
		}
		for _, name := range slices.Sorted(maps.Keys(saved)) {
			r.must(r.restore(name))
			r.expect(allNodes, saved[name])
			r.must(r.delete(name))
		}
		if layers := r.masterLayers(); layers != 1 || machine.ChainLength(r.state(), "master-0") != 2 || r.state().Merging {
			t.Fatalf("seed %d: with no snapshot left, the files are %v", seed, r.libvirt.Files())
		}
	}
}

func TestAFailedReplaceLeavesTheOldSnapshotOrTheNew(t *testing.T) {
	prepare := func(r rig) {
		r.must(r.up())
		r.must(r.scale(0))
		r.writeMasterDisk("old")
		r.must(r.save("a"))
		r.writeMasterDisk("new")
	}
	replace := func(r rig) error { return r.saveAs(snapshot.Request{Name: "a", Replace: true}) }
	failCalls(t, 3, prepare, replace, func(r rig, _ memlibvirt.Failure, err error) {
		r.must(r.start())
		r.expect("bootstrap, master-0", "new")
		saved := r.state().Snapshots
		if len(saved) != 1 {
			r.Fatalf("%s: the snapshots are %+v", r.point, saved)
		}
		// The memory of the first snapshot of a node has this name.
		want := "new"
		if saved[0].Nodes[1].Memory == "master-0.memory" && err != nil {
			want = "old"
		}
		r.writeMasterDisk("later")
		r.must(r.restore("a"))
		r.expect("bootstrap, master-0", want)
		r.expectCleanDown()
	})
}
