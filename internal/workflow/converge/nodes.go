package converge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// runNodes makes whatever some nodes lack, and starts or resumes those that do not run.
func runNodes(ctx context.Context, c Cluster, nodes []cluster.Node) error {
	statuses, err := machine.Statuses(ctx, c.Libvirt, c.Record.State(), nodes)
	if err != nil {
		return err
	}
	idle := slices.DeleteFunc(slices.Clone(statuses), func(n machine.Status) bool { return n.State == hypervisor.StateRunning })
	if len(idle) == 0 {
		if err := closeConfigPort(ctx, c, nodes); err != nil {
			return err
		}
		return CatchUp(ctx, c)
	}
	check, err := checkBeforeBoot(ctx, c, idle)
	if err != nil {
		return err
	}
	idle = slices.DeleteFunc(idle, check.refuses)
	if err := buildNodes(ctx, c, slices.DeleteFunc(slices.Clone(idle), machine.Status.Active), check); err != nil {
		return err
	}
	accepted := machine.Where(statuses, func(n machine.Status) bool { return !check.refuses(n) })
	if err := closeConfigPort(ctx, c, accepted); err != nil {
		return err
	}
	if err := startNodes(ctx, c, idle); err != nil {
		return err
	}
	// Memory that the host saved comes with the interfaces of that time, which may have had no filter.
	saved := machine.Where(idle, func(n machine.Status) bool { return !n.Active() && resumes(n) })
	if err := closeConfigPort(ctx, c, saved); err != nil {
		return err
	}
	return errors.Join(CatchUp(ctx, c), firstOfEachNode(check.refused))
}

func buildNodes(ctx context.Context, c Cluster, stopped []machine.Status, check bootCheck) error {
	if len(stopped) == 0 {
		return nil
	}
	pool, err := machine.OpenPool(ctx, c.Libvirt, c.Record.State())
	if err != nil {
		return err
	}
	err = c.Record.Update(ctx, func(state *record.State) error {
		for _, n := range stopped {
			if slices.Contains(check.relocated, n.Name) {
				continue // ReserveNode would take the disk for lost.
			}
			if !resumes(n) && !slices.Contains(check.resizeWaits, n.Name) {
				state.ApplyResize(n.Name)
			}
			node, _ := state.Plan.Node(n.Name)
			if err := pool.ReserveNode(state, node); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	state := c.Record.State()
	configure := c.Members.Configurer(ctx, state)
	err = parallel.Each(stopped, func(n machine.Status) (err error) {
		c.Events.Progressf(cluster.StepWorking, "domain", n.Name, "preparing")
		n.Node, _ = state.Plan.Node(n.Name)
		var config []byte
		if pool.NeedsConfig(state, n.Node) {
			if config, err = configure(n.Node); err != nil {
				return err
			}
		}
		return pool.Build(ctx, state, n.Node, config, n.State != hypervisor.StateAbsent)
	})
	if err != nil {
		return err
	}
	// startNodes records that these nodes' files are whole, and nothing writes the files again after that.
	hasNewFiles := func(n machine.Status) bool {
		entry := state.Machines[n.Name]
		return entry.Refit || entry.TPM != "" || pool.NeedsConfig(state, n.Node)
	}
	if !slices.ContainsFunc(stopped, hasNewFiles) {
		return nil
	}
	return FlushPool(ctx, c)
}

// resumes reports whether a node goes on from where it was, and does not boot.
func resumes(n machine.Status) bool {
	return n.State == hypervisor.StatePaused && n.Reason != hypervisor.ReasonStartingUp || n.Reason == hypervisor.ReasonSaved
}

// startNodes tells the record first: a disk that may have been booted must never be taken for a fresh one.
func startNodes(ctx context.Context, c Cluster, nodes []machine.Status) error {
	before := c.Record.State()
	err := c.Record.Update(ctx, func(state *record.State) error {
		// A boot starts every timer afresh.
		if len(nodes) == len(state.Plan.Nodes) && !slices.ContainsFunc(nodes, resumes) {
			state.Paused, state.Stale, state.PausedSince = 0, false, time.Time{}
		}
		for _, n := range nodes {
			entry := state.Machines[n.Name]
			if !resumes(n) {
				entry.FirstBoot, entry.Started, entry.ClockBehind, state.Reached = !entry.Booted, time.Now(), false, ""
				state.ForgetRouterOn(n.Name)
			}
			entry.Booted, entry.Refit, entry.TPM = true, false, ""
			state.Machines[n.Name] = entry
			if resumes(n) {
				state.MarkResumed(n.Name)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	drops := c.Libvirt.Drops()
	ran, err := parallel.Map(nodes, func(n machine.Status) (bool, error) {
		if err := c.Libvirt.RunDomain(ctx, before.Domain(n.Name)); err != nil {
			return false, err
		}
		c.Events.Progressf(cluster.StepDone, "domain", n.Name, "running, at %s", n.IP)
		return true, nil
	})
	if !CanUndo(ctx, err) || c.Libvirt.Drops() != drops {
		return err
	}
	// libvirt refused outright, so those disks are still fresh and the user may mend the config.
	return errors.Join(err, c.Record.Update(ctx, func(state *record.State) error {
		for i, n := range nodes {
			entry := state.Machines[n.Name]
			entry.Booted = ran[i] || before.Machines[n.Name].Booted
			state.Machines[n.Name] = entry
		}
		return nil
	}))
}

// removeDomains also removes the network filter that runNodes gave them.
func removeDomains(ctx context.Context, c Cluster) error {
	state := c.Record.State()
	remove := func(node string) error { return machine.RemoveDomain(ctx, c.Libvirt, state, node) }
	if err := errors.Join(RemoveMergeHelpers(ctx, c), parallel.Each(state.MachineNames(), remove)); err != nil {
		return err
	}
	return removeFilter(ctx, c)
}

// RemoveMergeHelpers ends the transient domains that a merge of layers may have used, and deletes their logs.
func RemoveMergeHelpers(ctx context.Context, c Cluster) error {
	state := c.Record.State()
	if !state.Merging {
		return nil
	}
	helpers := machine.Helpers(state)
	if err := parallel.Each(helpers, func(helper string) error { return c.Libvirt.ForceOffDomain(ctx, state.Domain(helper)) }); err != nil {
		return err
	}
	return removeLogs(ctx, c, helpers)
}
