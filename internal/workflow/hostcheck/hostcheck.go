// Package hostcheck runs preflight for the commands that need it.
package hostcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/planner"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/target"
	"github.com/virtshift/virtshift/preflight"
)

// Run makes the checks with as much of the host as can be reached.
func Run(ctx context.Context, p *project.Project, in preflight.Input) (preflight.Report, error) {
	conn := &target.Connection{URI: p.Spec.URI}
	if h, err := host.Open(ctx, p.Spec.URI); err != nil {
		in.LibvirtErr = err
	} else {
		defer h.Close()
		conn.Host = h
	}
	// A hung daemon takes long to give up on, so it is not tried twice.
	if in.LibvirtErr == nil {
		conn.Libvirt, in.LibvirtErr = hypervisor.Connect(ctx, conn.Host, p.Spec.URI)
	}
	if errors.Is(in.LibvirtErr, cluster.ErrInvalid) {
		return preflight.Report{}, in.LibvirtErr
	}
	var existing *record.State
	if conn.Libvirt != nil {
		defer conn.Libvirt.Close()
		existing = conn.Lookup(ctx, p) // The checks report a cluster that is not this directory's.
	}
	plan, err := planner.Planner{Host: conn.Host, Libvirt: conn.Libvirt}.Plan(ctx, p, existing, nil)
	if err != nil {
		return preflight.Report{}, err
	}
	if len(in.Only) == 0 || slices.ContainsFunc(in.Only, needsRelease) {
		in.ReleaseErr = p.PinRelease(ctx, existing, nil)
	}
	return runOn(ctx, conn, p, existing, plan, in)
}

func needsRelease(check string) bool {
	return slices.Contains([]string{"cpu", "installer", "pull-secret", "release-image", "ignition"}, check)
}

func runOn(ctx context.Context, conn *target.Connection, p *project.Project, existing *record.State, plan cluster.Plan, in preflight.Input) (preflight.Report, error) {
	in.Host, in.Libvirt, in.Plan = conn.Host, conn.Libvirt, plan
	in.Spec, in.Dir, in.Assumed = p.Spec, p.Dir, p.DefaultSpec
	in.Assets, in.AssetsErr, in.Ready = p.Assets, p.AssetsErr, p.UserAssets
	if p.Release.Version != "" {
		in.Release = p.Release.Describe()
		if store, err := project.Releases(p.Spec, nil); err == nil && store.Has(p.Release) {
			in.Installer = store.Installer(p.Release)
		}
	}
	if existing != nil {
		in.Dir = existing.Dir // It is this directory's cluster, though the directory may have moved.
	}
	return preflight.Run(ctx, in)
}

// BeforeUp makes every check, and reports whether the workers must wait for bootstrap's memory.
func BeforeUp(ctx context.Context, l *target.Locked, p *project.Project, plan cluster.Plan, in preflight.Input) (deferWorkers bool, err error) {
	l.Events.Progressf(cluster.StepWorking, "preflight", "", "checking the host")
	report, err := runOn(ctx, l.Conn, p, l.Record.State(), plan, in)
	if err != nil {
		return false, err
	}
	if err := Announce(report, l.Events); err != nil {
		return false, err
	}
	if slices.ContainsFunc(report.Checks, func(r preflight.Result) bool { return r.ID == "cache" && r.Status == preflight.Warn }) {
		p.Spec.Cache = false
	}
	if report.DeferWorkers {
		l.Events.Progressf(cluster.StepNote, "preflight", "", "memory is short, so workers will start once bootstrap is gone")
	}
	l.Events.Progressf(cluster.StepDone, "preflight", "", "the host can run the cluster")
	return report.DeferWorkers, nil
}

// BeforeChange checks what a new plan asks of a host on which every node already runs: the load balancer
// if it is turned on or off (lines in /etc/hosts do not follow that), and the memory and vCPUs of nodes that grow.
func BeforeChange(ctx context.Context, l *target.Locked, p *project.Project, plan cluster.Plan, in preflight.Input) error {
	state := l.Record.State()
	in.Only = growthChecks(state, plan.Nodes)
	if plan.LoadBalancer != state.Plan.LoadBalancer {
		in.Only = append(in.Only, "load-balancer", "host-dns", "nwfilter")
	}
	if len(in.Only) == 0 {
		return nil
	}
	report, err := runOn(ctx, l.Conn, p, state, plan, in)
	if err != nil {
		return err
	}
	return Announce(report, l.Events)
}

// growthChecks names the checks that are needed because some of the nodes are larger than the record has them.
func growthChecks(state *record.State, nodes []cluster.Node) (checks []string) {
	for _, node := range nodes {
		now, exists := state.Plan.Node(node.Name)
		if exists && node.MemoryMiB > now.MemoryMiB {
			checks = append(checks, "memory")
		}
		if exists && node.CPUs > now.CPUs {
			checks = append(checks, "cpu")
		}
	}
	return checks
}

// NodesAfterStart lists the nodes that run once the due nodes have been started, for BeforeStart.
// A node that runs already keeps its hardware, and a node that boots gets any resize.
func NodesAfterStart(ctx context.Context, l *target.Locked, due []cluster.Node) ([]cluster.Node, error) {
	state := l.Record.State()
	statuses, err := machine.Statuses(ctx, l.Libvirt, state, state.Plan.Nodes)
	if err != nil {
		return nil, err
	}
	var nodes []cluster.Node
	for _, status := range statuses {
		switch {
		case status.Active():
			nodes = append(nodes, status.Node)
		case slices.Contains(due, status.Node):
			nodes = append(nodes, state.AtNextBoot(status.Node)...)
		}
	}
	return nodes, nil
}

// BeforeRestart is what a command calls before it stops nodes in order to boot them again. restarting names those nodes,
// and nodes and force are as in BeforeStart. force excuses only a lack of room.
func BeforeRestart(ctx context.Context, l *target.Locked, nodes, restarting []cluster.Node, force bool) error {
	if err := converge.CheckRestart(ctx, l.Cluster, restarting); err != nil {
		return err
	}
	return BeforeBoot(ctx, l, nodes, restarting, force)
}

// BeforeBoot is BeforeStart with the memory that the stored definitions of the booting nodes ask for.
func BeforeBoot(ctx context.Context, l *target.Locked, nodes, booting []cluster.Node, force bool) error {
	state, sized := l.Record.State(), slices.Clone(nodes)
	var raised []string
	for i, node := range nodes {
		if !slices.ContainsFunc(booting, func(other cluster.Node) bool { return other.Name == node.Name }) {
			continue
		}
		stored, err := machine.WithStoredMemory(ctx, l.Libvirt, state, node)
		if err != nil {
			return err
		}
		if stored != node {
			sized[i] = stored
			raised = append(raised, fmt.Sprintf("domain %s (%s)", state.Domain(node.Name).Name, record.DescribeResize(node, stored)))
		}
	}
	err := BeforeStart(ctx, l, sized, force)
	refusal, refused := errors.AsType[*cluster.Error](err)
	if len(raised) == 0 || !refused || !errors.Is(err, cluster.ErrPreflight) {
		return err
	}
	return fault.New("%w\nsomebody has raised the size of %s", refusal.Err, strings.Join(raised, " and ")).
		Remedy("make room, or lower the size with `virsh edit`")
}

// BeforeStart verifies that an existing cluster can run with the given nodes, and warns of what a reboot of the host
// can undo. nodes lists all that will run, with the hardware that they will have. Some may still run now.
// force turns failed checks into warnings.
func BeforeStart(ctx context.Context, l *target.Locked, nodes []cluster.Node, force bool) error {
	state := l.Record.State()
	statuses, err := machine.Statuses(ctx, l.Libvirt, state, nodes)
	if err != nil {
		return err
	}
	running := machine.Where(statuses, machine.Status.Active)
	// No node is started without its balancer, so none may be stopped while the balancer cannot run.
	if state.Plan.LoadBalancer && len(running) > 0 {
		if err := l.Service.Sync(ctx, state); err != nil {
			return err
		}
	}
	growth := growthChecks(state, nodes)
	if len(running) == len(nodes) && len(growth) == 0 {
		return nil
	}
	p, err := project.Inspect(l.Files.Dir, l.Conn.URI)
	if err != nil {
		p = &project.Project{}
		if p.Spec, err = cluster.DefaultSpec(cluster.Input{URI: l.Conn.URI}); err != nil {
			return err
		}
	}
	p.DefaultSpec, p.Spec.StoragePath = false, state.Config.StoragePath
	if state.Emulated {
		p.Spec.Accelerator = cluster.AcceleratorEmulation
	}
	required := append(growth, "memory", "disk-space", "nwfilter")
	in := preflight.Input{Only: append(required, "forwarding", "ipv6", "firewall", "load-balancer"), Stage: cluster.StageStarted}
	report, err := runOn(ctx, l.Conn, p, state, state.Plan.WithNodes(nodes), in)
	if err != nil {
		return err
	}
	for i, result := range report.Checks {
		if result.Status == preflight.Fail && (force || !slices.Contains(required, result.ID)) {
			report.Checks[i].Status = preflight.Warn
		}
	}
	err = Announce(report, l.Events)
	switch {
	case err == nil:
		return nil
	case len(growth) > 0 && len(state.Resized) > 0:
		return fault.New("%w", err).Remedy("make room, or lower the size in virtshift.yaml and run `virtshift up`")
	}
	return fault.New("%w", err).Remedy("fix the host, or go ahead all the same with --force")
}

// ExplainNoLibvirt gives an up that could not connect the cause, the remedy, and any other fault.
func ExplainNoLibvirt(ctx context.Context, p *project.Project, in preflight.Input, events cluster.Sink, connectErr error) error {
	if ctx.Err() != nil {
		return connectErr
	}
	in.LibvirtErr = cmp.Or(errors.Unwrap(connectErr), connectErr)
	report, err := Run(ctx, p, in)
	if err != nil || report.Err() == nil {
		return connectErr
	}
	return Announce(report, events)
}

// Announce emits each warning, and each failure as a finding, and returns the report's error.
func Announce(report preflight.Report, events cluster.Sink) error {
	for _, result := range report.Checks {
		switch result.Status {
		case preflight.Warn:
			events.Progressf(cluster.StepWarning, "preflight", "", "%s: %s\nremedy: %s", result.ID, result.Detail, result.Remedy)
		case preflight.Fail:
			finding := cluster.Finding{ID: result.ID, Severity: cluster.SeverityCause, Summary: result.Detail, Evidence: []string{}, Remedy: result.Remedy}
			events.Emit(cluster.Event{Type: cluster.EventFinding, Step: "preflight", Message: result.Detail, Finding: &finding})
		}
	}
	return report.Err()
}
