package provision_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/user"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/image"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/provision"
)

func (r rig) diskUsage() provision.Usage {
	r.Helper()
	usage, err := provision.DiskUsage(r.ctx, r.options)
	r.must(err)
	return usage
}

// This test is not parallel, because provision.Lease applies to the whole process.
func TestStatusSaysWhoHasWhat(t *testing.T) {
	me, err := user.Current()
	r := runningRig(t, 1)
	r.must(err)
	var allMiB int64
	for _, node := range r.state().Plan.Nodes {
		allMiB += node.MemoryMiB
	}
	if status := r.status(); status.Owner != me.Username || status.MemoryMiB != allMiB || status.DiskBytes == 0 || status.Pinned {
		t.Errorf("the status is %+v", status)
	}
	worker, _ := r.state().Plan.Node("worker-0")
	status, err := provision.StopNode(r.ctx, r.options, "worker-0", provision.NodeOptions{})
	if err != nil || status.MemoryMiB != allMiB-worker.MemoryMiB {
		t.Errorf("without the worker, the cluster has %d of %d MiB, %v", status.MemoryMiB, allMiB, err)
	}

	release, err := provision.Lease(r.ctx, r.options)
	r.must(err)
	if holder := r.status().Lease; holder == nil || holder.User != me.Username || holder.Command == "" || holder.Since.IsZero() {
		t.Errorf("the lease is %+v", holder)
	}
	release()
	if holder := r.status().Lease; holder != nil {
		t.Errorf("after its release, the lease is %+v", holder)
	}

	// Only a cluster with no owner gets the user who changes it.
	r.editRecord(func(state *record.State) { state.Owner = "ada" })
	if status, err := provision.Pin(r.ctx, r.options); err != nil || status.Owner != "ada" || !status.Pinned {
		t.Errorf("after pin: %+v, %v", status, err)
	}
	writer, err := record.Lock(r.ctx, r.libvirt, r.libvirt.Host, "demo", 0)
	r.must(err)
	r.must(writer.EditNetwork(r.ctx, func(network *libvirtxml.Network) bool {
		network.Metadata.XML = strings.Replace(network.Metadata.XML, `"owner":"ada",`, "", 1)
		return true
	}))
	writer.Close()
	if owner := r.status().Owner; owner != "" {
		t.Errorf("a record with no owner belongs to %q", owner)
	}
	if status, err := provision.Unpin(r.ctx, r.options); err != nil || status.Owner != me.Username || status.Pinned {
		t.Errorf("after pin --remove: %+v, %v", status, err)
	}
}

func TestPruneSparesPinnedClusters(t *testing.T) {
	t.Parallel()
	r := runningRig(t, 0)
	late, loose := r.neighbour("late"), r.neighbour("loose")
	r.must(errors.Join(late.up(), loose.up(), errorOf(provision.Pin(r.ctx, r.options))))
	expect := func(prune provision.PruneOptions, want string) {
		t.Helper()
		pruned, err := provision.Prune(r.ctx, r.options, prune)
		if got := fmt.Sprint(pruned.Removed, pruned.Pinned); err != nil || got != want {
			t.Errorf("the removed and the pinned clusters are %s, %v; want %s", got, err, want)
		}
	}
	r.expectNoChange(func() { expect(provision.PruneOptions{DryRun: true}, "[late loose] [demo]") })
	pinMeanwhile := func([]string) error { return errorOf(provision.Pin(late.ctx, late.options)) }
	expect(provision.PruneOptions{Confirm: pinMeanwhile}, "[loose] [demo late]")
	r.must(errorOf(provision.Unpin(r.ctx, r.options)))
	expect(provision.PruneOptions{}, "[demo] [late]")
	late.expectCleanDown()
}

// hostWithoutCommands is a host of which only libvirt can be reached, as over qemu+tcp.
type hostWithoutCommands struct{ host.Host }

func (hostWithoutCommands) Run(context.Context, host.Command) ([]byte, error) {
	return nil, errors.ErrUnsupported
}

func TestDiskUsageCountsEveryFileOnce(t *testing.T) {
	t.Parallel()
	r := runningRig(t, 1, extraHardware)
	r.must(r.neighbour("other").up())
	r.must(r.save("first"))
	r.must(r.save("second"))
	var usage provision.Usage
	r.expectNoChange(func() { usage = r.diskUsage() })

	var rows []string
	var demoBytes int64
	for _, item := range usage.Items {
		rows = append(rows, fmt.Sprint(item.Kind, ": ", item.Remedy, item.UsedBy))
		if strings.HasPrefix(item.Name, "demo") {
			demoBytes += item.Bytes
		}
	}
	want := []string{
		"cluster: virtshift down demo[]", "snapshot: virtshift snapshot delete demo first[]",
		"snapshot: virtshift snapshot delete demo second[]", "cluster: virtshift down other[]",
		"image: virtshift image prune[cluster demo cluster other]",
	}
	if !slices.Equal(rows, want) {
		t.Fatalf("got %q, want %q", rows, want)
	}
	stored := r.libvirt.BytesUnder("/var/lib/libvirt/images")
	if usage.TotalBytes != stored || demoBytes != r.status().DiskBytes || usage.Items[2].Bytes != r.snapshots()[1].Bytes {
		t.Errorf("the host stores %d bytes and demo has %d, but the usage is %+v", stored, r.status().DiskBytes, usage)
	}

	overTCP := r
	overTCP.ctx = host.NewContext(r.ctx, hostWithoutCommands{r.libvirt.Host})
	if diff := cmp.Diff(usage, overTCP.diskUsage()); diff != "" {
		t.Errorf("libvirt's own measure differs:\n%s", diff)
	}
	r.libvirt.Reboot()
	if diff := cmp.Diff(usage, r.diskUsage()); diff != "" {
		t.Errorf("with the pools stopped, the usage differs:\n%s", diff)
	}
	overTCP.diskUsage()
	r.expectEvent("virsh pool-start demo")
}

const roundTrip = 10 * time.Millisecond

// distantHost delays every exchange on a test's fake clock, so that a command's time is its round trips in sequence.
// As over SSH, a new connection costs one round trip and a command costs three, and six commands run at once.
type distantHost struct {
	host.Host
	sessions chan struct{}
}

func (h distantHost) runCommand() {
	h.sessions <- struct{}{}
	time.Sleep(3 * roundTrip)
	<-h.sessions
}

func (h distantHost) Run(ctx context.Context, command host.Command) ([]byte, error) {
	h.runCommand()
	return h.Host.Run(ctx, command)
}

func (h distantHost) ReadDir(ctx context.Context, path string) ([]string, error) {
	h.runCommand()
	return h.Host.ReadDir(ctx, path)
}

func (h distantHost) Remote() bool { return true }

func (h distantHost) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	time.Sleep(roundTrip)
	conn, err := h.Host.Dial(ctx, network, address)
	return distantConn{conn}, err
}

type distantConn struct{ net.Conn }

// Write delivers a packet later, and meanwhile takes further packets, as a network does.
func (c distantConn) Write(p []byte) (int, error) {
	packet := slices.Clone(p)
	time.AfterFunc(roundTrip, func() { _, _ = c.Conn.Write(packet) })
	return len(p), nil
}

func TestRoundTripsDoNotAddUpWithClusters(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, 0)
		r.libvirt.Host.Files["/proc/meminfo"] = "MemTotal: 4294967296 kB\nMemAvailable: 4294967296 kB\n"
		r.libvirt.FreeBytes = 1 << 50
		ctx := host.NewContext(r.ctx, distantHost{r.libvirt.Host, make(chan struct{}, 6)})
		commands := map[string]func() error{
			"status": func() error { return errorOf(provision.Status(ctx, r.options)) },
			"list":   func() error { return errorOf(provision.List(ctx, r.options)) },
			"df":     func() error { return errorOf(provision.DiskUsage(ctx, r.options)) },
		}
		measure := func() map[string]int {
			trips := map[string]int{}
			for name, command := range commands {
				start := time.Now()
				r.must(command())
				trips[name] = int(time.Since(start) / roundTrip)
			}
			return trips
		}
		few := measure()
		for i := range 19 {
			other := r.neighbour(fmt.Sprint("other", i))
			other.addSetting("skipChecks: [disk-space, cpu]")
			other.must(other.up())
		}
		many := measure()
		t.Logf("round trips with 1 cluster: %v; with 20: %v", few, many)
		// The limits leave room for the order in which commands get sessions. One question at a time would take hundreds.
		for name, limit := range map[string]int{"status": 13, "df": 13, "list": 23} {
			if many[name] > limit {
				t.Errorf("%s takes %d round trips with 1 cluster, and %d with 20", name, few[name], many[name])
			}
		}
	})
}

func TestImagePruneDoesWhatItsDryRunSaysAndRemovesTheEmptyPool(t *testing.T) {
	t.Parallel()
	r := runningRig(t, 0)
	r.must(r.down())
	var plan provision.PruneResult
	r.expectNoChange(func() {
		var err error
		plan, err = provision.PlanImagePrune(r.ctx, r.options)
		r.must(err)
	})
	pruned, err := provision.PruneImages(r.ctx, r.options, nil)
	if diff := cmp.Diff(plan, pruned); err != nil || diff != "" || len(pruned.Removed) != 1 || !pruned.PoolRemoved {
		t.Errorf("got %+v, %v\n%s", pruned, err, diff)
	}
	r.refuses(errorOf(r.libvirt.PoolByName(r.ctx, image.Pool.Name)), hypervisor.ErrNotFound, "")

	// The next up makes the pool again, and somebody else's file keeps the pool.
	r.must(r.up())
	r.must(r.down())
	r.must(r.libvirt.CreateFile(r.ctx, image.Pool, "mine.iso"))
	if pruned, err := provision.PruneImages(r.ctx, r.options, nil); err != nil || len(pruned.Removed) != 1 || pruned.PoolRemoved {
		t.Errorf("with another file in the pool: %+v, %v", pruned, err)
	}
}

func TestAWarmedBootImageStaysUntilTheCacheDropsIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		r := newRig(t, 0)
		store := image.Store{Libvirt: r.libvirt.Client, Host: r.libvirt.Host, StoragePath: "/var/lib/libvirt/images", KeepForCache: true}
		r.must(errorOf(store.Ensure(r.ctx, cluster.Image{Source: r.path("boot.qcow2")})))
		expectAfterDrop := func(unused time.Duration, dryRun bool, dropped, removed int) {
			t.Helper()
			digests, err := store.DropFromCache(r.ctx, unused, dryRun)
			r.must(err)
			pruned, err := provision.PruneImages(r.ctx, r.options, nil)
			if err != nil || len(digests) != dropped || len(pruned.Removed) != removed {
				t.Fatalf("with the age %s, the cache drops %v, and the prune gives %+v, %v", unused, digests, pruned, err)
			}
		}
		if usedBy := r.diskUsage().Items[0].UsedBy; !slices.Equal(usedBy, []string{"the cache"}) {
			t.Errorf("the image is used by %v", usedBy)
		}
		time.Sleep(20 * day)
		r.must(r.up())
		r.must(r.down())
		time.Sleep(20 * day)
		expectAfterDrop(30*day, false, 0, 0)
		expectAfterDrop(0, true, 1, 0)
		expectAfterDrop(10*day, false, 1, 1)
	})
}
