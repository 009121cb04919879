// Package install does what up must before it makes anything: it checks the
// directory and the host, and stores what is wanted.
package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/addons"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/planner"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/target"
	"github.com/virtshift/virtshift/preflight"
)

// Request is what up was asked for.
type Request struct {
	Project *project.Project
	Stage   cluster.Stage
	// Skip lists preflight checks to leave out.
	Skip []string
	// Manifests are those of the add-on apply, read before anything is made.
	Manifests []addons.Manifest
}

// Checks is the request as preflight takes it.
func (r Request) Checks() preflight.Input { return preflight.Input{Skip: r.Skip, Stage: r.Stage} }

// EnsureRecord stores what is wanted, once the host has passed its checks. Nothing is made before it.
func EnsureRecord(ctx context.Context, l *target.Locked, r Request) error {
	if state := l.Record.State(); state != nil && !state.Removing {
		changes, err := conflicts(r.Project, state)
		switch {
		case err != nil:
			return err
		case len(changes) > 0 && state.Booted():
			return fault.Invalid("the files in %s have changed in ways that the live cluster %s cannot follow:\n  %s", r.Project.Dir, state.Plan.Name, strings.Join(changes, "\n  ")).
				Remedy("change them back, or run `virtshift down` and then `virtshift up`")
		case len(changes) > 0:
			if err := recovery.StartAfresh(ctx, l.Cluster); err != nil {
				return err
			}
		}
	}
	if err := recovery.Settle(ctx, l.Cluster, recovery.Install); err != nil {
		return err
	}
	if err := r.Project.PinRelease(ctx, l.Record.State(), l.Events); err != nil {
		return err
	}
	if l.Record.State() == nil {
		return createRecord(ctx, l, r)
	}
	return updateRecord(ctx, l, r)
}

// conflicts lists the changes to a directory that its cluster cannot follow.
func conflicts(p *project.Project, state *record.State) ([]string, error) {
	conflicts := state.Conflicts(p.Spec)
	if conflict := p.ReleaseConflict(state); conflict != "" {
		conflicts = append(conflicts, conflict)
	}
	switch {
	case len(conflicts) > 0 || !state.Booted() || p.Assets == nil:
		return conflicts, nil
	case state.Assets != p.Assets.Fingerprint():
		return []string{"the Ignition files in " + p.Assets.Dir + " are not those that the nodes booted from"}, nil
	case p.UserAssets:
		return nil, nil
	}
	changes, err := p.Assets.Changes(p.Spec, state.Plan)
	for _, input := range changes {
		conflicts = append(conflicts, input+": is not what the installer was given")
	}
	return conflicts, err
}

func createRecord(ctx context.Context, l *target.Locked, r Request) error {
	p, plans := r.Project, planner.Planner{Host: l.Host, Libvirt: l.Conn.Libvirt}
	if !p.UserAssets {
		p.Assets, _ = ignition.LoadGenerated(p.Dir) // Starting afresh may have removed them.
	}
	plan, release, err := plans.Reserve(ctx, p)
	if err != nil {
		return err
	}
	defer release()
	state := record.New(p.Spec, plan, p.Dir)
	state.Stage, state.Release = r.Stage, record.Release{Version: p.Release.Version, Image: p.Release.Image, From: p.Release.From}
	if err := checkAssetsAreFree(ctx, l, p, state); err != nil {
		return err
	}
	for _, note := range plan.Notes {
		l.Events.Progressf(cluster.StepNote, "plan", "", "%s", note)
	}
	if state.WorkersDeferred, err = hostcheck.BeforeUp(ctx, l, p, plan, r.Checks()); err != nil {
		return err
	}
	if err := converge.CheckNames(ctx, l.Libvirt, state, plan); err != nil {
		return err
	}
	if p.Spec.Image.Source != "" {
		if err := l.Conn.Images(p.Spec.StoragePath, l.Events).Check(ctx, p.Spec.Image); err != nil {
			return err
		}
	}
	return WhileSubnetIsFree(ctx, l, r, plan, func() error {
		kept, err := p.SetUnmarkedAssetsAside()
		if err != nil {
			return err
		}
		if kept != "" {
			l.Events.Progressf(cluster.StepWarning, project.AssetsStep, "", "the assets that were here name no cluster, and may be the credentials of one on another host; they are now in %s", kept)
		}
		if err := p.StoreName(); err != nil {
			return err
		}
		return l.Record.Create(ctx, state, clusternet.Definition(plan))
	})
}

func checkAssetsAreFree(ctx context.Context, l *target.Locked, p *project.Project, state *record.State) error {
	if p.UserAssets || state.Booted() {
		return nil
	}
	others, err := record.LoadAll(ctx, l.Libvirt)
	if err != nil && ignition.OwnerOf(p.Dir).UUID != "" {
		return err // The record that cannot be read may be the owner's.
	}
	return p.CheckAssetsAreFree(state, others)
}

// WhileSubnetIsFree repeats the heart of the check `subnet` under a lock, since two commands can pass it at once.
func WhileSubnetIsFree(ctx context.Context, l *target.Locked, r Request, plan cluster.Plan, define func() error) error {
	if slices.Contains(slices.Concat(r.Skip, r.Project.Spec.SkipChecks), "subnet") {
		return define()
	}
	held, err := host.LockWithin(ctx, l.Host, "subnets", 5*time.Minute)
	if err != nil {
		return err
	}
	defer held.Release()
	other, err := planner.Planner{Libvirt: l.Conn.Libvirt}.Overlapping(ctx, plan.Network.CIDR)
	if err != nil {
		return err
	}
	if other != nil {
		return hostcheck.Announce(preflight.Report{Checks: []preflight.Result{{
			ID: "subnet", Status: preflight.Fail,
			Detail: fmt.Sprintf("%s overlaps %s of the libvirt network %s, which has just been made", plan.Network.CIDR, other.Prefix, other.Network),
			Remedy: "change networking.machineNetwork in install-config.yaml, or leave it out to get a free subnet",
		}}}, l.Events)
	}
	return define()
}

func updateRecord(ctx context.Context, l *target.Locked, r Request) error {
	p, state := r.Project, l.Record.State()
	plan, err := planner.Replan(p, state)
	if err != nil {
		return err
	}
	if err := cmp.Or(checkAssetsAreFree(ctx, l, p, state), converge.CheckWorkers(ctx, l.Cluster, plan, false)); err != nil {
		return err
	}
	statuses, err := machine.Statuses(ctx, l.Libvirt, state, plan.Nodes)
	if err != nil {
		return err
	}
	// Nodes that all run are better proof of the host than any check.
	deferWorkers := state.WorkersDeferred
	if len(machine.Where(statuses, machine.Status.Active)) < len(statuses) {
		if deferWorkers, err = hostcheck.BeforeUp(ctx, l, p, plan, r.Checks()); err != nil {
			return err
		}
	} else if err := hostcheck.BeforeChange(ctx, l, p, plan, r.Checks()); err != nil {
		return err
	}
	if err := l.ClaimDirectory(ctx); err != nil {
		return err
	}
	if err := startBeforeDrain(ctx, l, plan); err != nil {
		return err
	}
	if err := converge.SetWorkers(ctx, l.Cluster, l.Record.State().KeepingHardware(plan), false); err != nil {
		return err
	}
	resized := announceResizes(l, statuses)
	return l.Record.Update(ctx, func(state *record.State) error {
		state.Stage, state.Config, state.WorkersDeferred, state.Resized = r.Stage, record.ConfigOf(p.Spec), deferWorkers, resized
		return nil
	})
}

// announceResizes returns those of the wanted nodes that differ from the record's.
func announceResizes(l *target.Locked, wanted []machine.Status) (resized []cluster.Node) {
	for _, n := range wanted {
		if was, _ := l.Record.State().Plan.Node(n.Name); was != n.Node {
			when := "as it starts"
			if n.Active() || n.Reason == hypervisor.ReasonSaved {
				when = fmt.Sprintf("at its next start, as by `virtshift node reboot %s`", n.Name)
			}
			l.Events.Progressf(cluster.StepNote, "plan", n.Name, "changes %s: %s", when, record.DescribeResize(was, n.Node))
			resized = append(resized, n.Node)
		}
	}
	return resized
}
