package recovery_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/hosts"
	"github.com/virtshift/virtshift/fixtures/memlibvirt"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/snapshot"
)

// rig runs the steps of commands on a cluster of bootstrap, a master and a worker, in memory.
type rig struct {
	*testing.T
	libvirt *memlibvirt.Libvirt
	// point names the injected failure, for messages.
	point string
	// hostFiles are the files of the host, such as those in /proc.
	hostFiles map[string]string
	// onFlush, if set, is called whenever the pool is written to disk.
	onFlush func()
}

// flushingHost has no programs, but can write a file system to disk.
type flushingHost struct {
	*hosts.Host
	onFlush func()
}

func (h flushingHost) Run(ctx context.Context, command host.Command) ([]byte, error) {
	if !strings.Contains(strings.Join(command.Args, " "), "sync") {
		return h.Host.Run(ctx, command)
	}
	if h.onFlush != nil {
		h.onFlush()
	}
	return nil, nil
}

func (r rig) host() host.Host {
	return flushingHost{&hosts.Host{Files: r.hostFiles, Commands: map[string]string{"ebtables": ""}}, r.onFlush}
}

// failEachCall runs a command once for each of its calls, on a new host each time. The ways of failing take turns.
func failEachCall(t *testing.T, prepare func(rig), command func(rig) error, check func(r rig, failure memlibvirt.Failure, err error)) {
	failCalls(t, 1, prepare, command, check)
}

// failCalls is failEachCall for every so many calls. With 3, each round has one way of failing, and the first kills.
func failCalls(t *testing.T, every int, prepare func(rig), command func(rig) error, check func(r rig, failure memlibvirt.Failure, err error)) {
	t.Parallel()
	failures := []memlibvirt.Failure{memlibvirt.Refused, memlibvirt.Dropped, memlibvirt.Killed}
	for round := range rounds {
		for n, reached := 1, true; reached; n += every {
			failure := failures[(n+round+1)%len(failures)]
			r := rig{T: t, libvirt: memlibvirt.New(), point: fmt.Sprintf("%s at call %d", failure, n)}
			prepare(r)
			var err error
			if reached = r.libvirt.FailAt(n, failure, func() { err = command(r) }); !reached {
				r.must(err)
			}
			check(r, failure, err)
		}
	}
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%s: %v", r.point, err)
	}
}

// locked takes the lock, recovers as a command with the purpose does, and runs steps.
func (r rig) locked(purpose recovery.Purpose, steps ...func(context.Context, converge.Cluster) error) error {
	ctx, h := r.Context(), r.host()
	writer, err := record.Lock(ctx, r.libvirt, h, "demo", 0)
	if err != nil {
		return err
	}
	defer writer.Close()
	c := converge.Cluster{Libvirt: r.libvirt, Host: h, Record: writer, Media: noGuests{}, Members: noGuests{}, Service: noGuests{}}
	c.Prove = func(ctx context.Context, _ host.Host, _ cluster.Plan) error { return r.proveDNS(ctx, writer.State()) }
	if err := recovery.Settle(ctx, c, purpose); err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (r rig) up() error { return r.locked(recovery.Install, createRecord, converge.Apply) }

func (r rig) start() error { return r.locked(recovery.Run, converge.Apply) }

func (r rig) down() error {
	return r.locked(recovery.Install, func(ctx context.Context, c converge.Cluster) (err error) {
		if c.Record.State() != nil {
			_, err = converge.Destroy(ctx, c)
		}
		return err
	})
}

func (r rig) scale(workers int) error {
	return r.locked(recovery.Run, func(ctx context.Context, c converge.Cluster) error {
		plan, err := c.Record.State().Plan.WithWorkers(workers, c.Record.State().Config.Worker)
		if err != nil {
			return err
		}
		return converge.SetWorkers(ctx, c, plan, false)
	}, converge.Apply)
}

func (r rig) save(name string) error { return r.saveAs(snapshot.Request{Name: name}) }

func (r rig) saveAs(request snapshot.Request) error {
	return r.locked(recovery.Save, func(ctx context.Context, c converge.Cluster) error {
		_, err := snapshot.Save(ctx, c, request)
		return err
	})
}

func (r rig) restore(name string) error {
	restore := func(ctx context.Context, c converge.Cluster) error { return snapshot.Restore(ctx, c, name, false) }
	return r.locked(recovery.Keep, restore, converge.Apply)
}

func (r rig) delete(name string) error {
	return r.locked(recovery.Keep, func(ctx context.Context, c converge.Cluster) error { return snapshot.Delete(ctx, c, name) })
}

func (r rig) stop() error {
	return r.locked(recovery.Keep, func(ctx context.Context, c converge.Cluster) error {
		_, err := converge.Stop(ctx, c, 0)
		return err
	})
}

func createRecord(ctx context.Context, c converge.Cluster) error {
	if c.Record.State() != nil {
		return nil
	}
	const config = "{apiVersion: v1, metadata: {name: demo}, baseDomain: example.test, compute: [{name: worker, replicas: 1}], controlPlane: {replicas: 1}}"
	const settings = "{networks: [storage], master: {disks: [1G], nics: [storage]}}"
	spec, err := cluster.Parse(cluster.Input{InstallConfig: cluster.File{Name: "config", Data: []byte(config)}, Settings: cluster.File{Name: "settings", Data: []byte(settings)}})
	if err != nil {
		return err
	}
	plan, err := cluster.NewPlan(spec, netip.MustParsePrefix("192.168.126.0/24"))
	if err != nil {
		return err
	}
	return c.Record.Create(ctx, record.New(spec, plan, "/demo"), clusternet.Definition(plan))
}

func (r rig) state() *record.State {
	r.Helper()
	state, err := record.Load(r.Context(), r.libvirt, "demo")
	r.must(err)
	return state
}

func (r rig) proveDNS(ctx context.Context, state *record.State) error {
	live, err := r.libvirt.NetworkXML(ctx, state.Network())
	if err != nil {
		return err
	}
	describe := func(network *libvirtxml.Network) (entries []string) {
		for _, entry := range network.DNS.Host {
			entries = append(entries, fmt.Sprint(entry.IP, entry.Hostnames))
		}
		return slices.Sorted(slices.Values(entries))
	}
	if got, want := describe(live), describe(clusternet.Definition(state.Plan)); !slices.Equal(got, want) {
		return fmt.Errorf("DNS has %v, want %v", got, want)
	}
	return nil
}

// expectRunning wants just these nodes in the plan, in libvirt and in DNS, and returns what master-0 has on its disk.
func (r rig) expectRunning(nodes string) (masterDisk string) {
	r.Helper()
	state := r.state()
	domains, err := r.libvirt.Domains(r.Context())
	r.must(err)
	if got := record.NodeNames(state.Plan.Nodes); got != nodes || len(domains) != len(state.Plan.Nodes) {
		r.Fatalf("%s: the plan has %s and libvirt %v, want %s", r.point, got, domains, nodes)
	}
	r.must(r.proveDNS(r.Context(), state))
	for _, domain := range domains {
		if status, _ := r.libvirt.DomainStatus(r.Context(), domain); status.State != hypervisor.StateRunning {
			r.Fatalf("%s: %s is %s", r.point, domain.Name, status.State)
		}
		content, err := r.libvirt.ReadDisk(domain)
		r.must(err)
		if strings.HasSuffix(domain.Name, "master-0") {
			masterDisk = content
		}
	}
	return masterDisk
}

func (r rig) writeMasterDisk(content string) {
	r.libvirt.WriteDisk(r.state().Domain("master-0"), content)
}

func (r rig) expectCleanDown() {
	r.Helper()
	if r.must(r.down()); !r.libvirt.Empty() {
		r.Fatalf("%s: down left something; the files are %v", r.point, r.libvirt.Files())
	}
}

// noGuests stands for all that happens inside the nodes, and for what they are installed from.
type noGuests struct{}

func (noGuests) EnsureImage(context.Context) error                                    { return nil }
func (noGuests) EnsureAssets(context.Context) error                                   { return nil }
func (noGuests) RemoveFiles(context.Context) error                                    { return nil }
func (noGuests) CanAdd() error                                                        { return nil }
func (noGuests) Drain(context.Context, *record.State, []cluster.Node, bool) error     { return nil }
func (noGuests) Forget(context.Context, *record.State, []cluster.Node)                {}
func (noGuests) CatchUp(context.Context, *record.State, []cluster.Node) time.Duration { return 0 }
func (noGuests) CertificatesExpire(context.Context, *record.State) time.Time          { return time.Time{} }
func (noGuests) Configurer(context.Context, *record.State) func(cluster.Node) ([]byte, error) {
	return func(cluster.Node) ([]byte, error) { return []byte("{}"), nil }
}

func (noGuests) Sync(context.Context, *record.State) error { return nil }

func (noGuests) FreeMemory(context.Context, *record.State) {}
