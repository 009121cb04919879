package provision

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/target"
	"github.com/virtshift/virtshift/internal/workflow/transfer"
)

// ExportOptions adjust Export.
type ExportOptions struct {
	// Stdout takes the export if the path is "-". It is closed before the nodes start again.
	Stdout io.WriteCloser
	// RenewCertificates is as in SaveOptions.
	RenewCertificates bool
	// WithPullSecret consents to hand over the registry logins in the cluster's pull secret. See ErrPullSecret.
	WithPullSecret bool
	// Force exports though a node has an attached disk, which is left out, has had to be forced off, or may lack the room to start again.
	Force bool
	// StopTimeout is how long the workers, and then the masters, get to shut down. Zero means DefaultStopTimeout.
	StopTimeout time.Duration
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// ErrPullSecret says that an export would hand over a login to a registry, and that ExportOptions.WithPullSecret is not set.
// An error that matches it also matches cluster.ErrInvalid.
var ErrPullSecret = errors.New("the export would hold the cluster's pull secret, which has a login to a registry")

// Export writes a whole cluster, with its keys and pull secret but not its snapshots, to a new file
// of mode 0600. It shuts a running cluster down, and starts it again even if the export fails.
func Export(ctx context.Context, options Options, path string, export ExportOptions) (Outcome, error) {
	if export.StopTimeout < 0 {
		return Outcome{}, fault.Invalid("the stop timeout is %s", export.StopTimeout).Remedy("give a positive one, such as 10m")
	}
	return withLockedCluster(ctx, options, export.Timeout, recovery.Save, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		out, err := transfer.CreateOutput(path, export.Stdout)
		if err != nil {
			return Outcome{}, err
		}
		defer out.Discard()
		prepared, err := prepareExport(ctx, l, export)
		if err != nil {
			return Outcome{}, err
		}
		restart, err := checkRestart(ctx, l, export.Force)
		if err != nil {
			return Outcome{}, err
		}
		if err := prepared.CheckSpace(ctx, out); err != nil {
			return Outcome{}, err
		}
		if export.RenewCertificates {
			if err := readiness.RenewCertificates(ctx, l); err != nil {
				return Outcome{}, err
			}
		}
		if !restart {
			return Outcome{Name: l.Record.State().Plan.Name}, stopAndWrite(ctx, l, prepared, out, export)
		}
		stage := cluster.StageStarted
		if l.Record.State().StoppedForExport || readiness.LooksReady(ctx, l.View()) {
			stage = l.Record.State().Stage
		}
		if err := recovery.SetStoppedForExport(ctx, l.Cluster, true); err != nil {
			return Outcome{}, err
		}
		if err := stopAndWrite(ctx, l, prepared, out, export); err != nil {
			out.Discard() // A partial file may have filled the disk that the nodes need.
			restartAfterFailure(ctx, l)
			return Outcome{}, err
		}
		if err := startAfterExport(ctx, l); err != nil {
			return explain(l.View(), err)
		}
		return watchAfterStart(ctx, l, stage)
	})
}

// prepareExport refuses, while the nodes still run, an export that may not or cannot be written.
func prepareExport(ctx context.Context, l *target.Locked, export ExportOptions) (*transfer.Export, error) {
	if err := recovery.Settle(ctx, l.Cluster, recovery.Save); err != nil {
		return nil, err
	}
	if err := readiness.RecordVersion(ctx, l); err != nil {
		return nil, err
	}
	prepared, err := transfer.Prepare(ctx, l, export.Force)
	if err != nil {
		return nil, err
	}
	if !export.WithPullSecret && prepared.HoldsLogin(ctx) {
		return nil, fault.Invalid("%w", ErrPullSecret).Remedy("add --with-pull-secret if all who get the export may use that login")
	}
	return prepared, nil
}

// checkRestart reports whether the nodes are to run after the export, and verifies that they can start again.
func checkRestart(ctx context.Context, l *target.Locked, force bool) (restart bool, err error) {
	state := l.Record.State()
	statuses, err := machine.Statuses(ctx, l.Libvirt, state, state.Plan.Nodes)
	if err != nil {
		return false, err
	}
	warnOfEarlierCuts(l, statuses)
	if state.StoppedForExport {
		l.Events.Progressf(cluster.StepNote, "export", "",
			"an export that did not finish has stopped the nodes, so this export starts them again")
	} else if !slices.ContainsFunc(statuses, machine.Status.Active) {
		return false, nil
	}
	return true, hostcheck.BeforeRestart(ctx, l, state.AtNextBoot(state.NodesToRun()...), state.NodesToRun(), force)
}

func stopAndWrite(ctx context.Context, l *target.Locked, prepared *transfer.Export, out *transfer.Output, export ExportOptions) error {
	if err := stopForExport(ctx, l, export); err != nil {
		return err
	}
	// A write to a pipe that nobody reads takes no context.
	if _, err := parallel.WithContext(ctx, func() (any, error) { return nil, prepared.Write(ctx, out) }); err != nil {
		return err
	}
	if err := out.Commit(); err != nil {
		return err
	}
	l.Events.Progressf(cluster.StepNote, "export", "", "%s %s", out, transfer.Secrets)
	return nil
}

func startAfterExport(ctx context.Context, l *target.Locked) error {
	if err := converge.Apply(ctx, l.Cluster); err != nil {
		return err
	}
	return recovery.SetStoppedForExport(ctx, l.Cluster, false)
}

// warnOfEarlierCuts names the nodes that are off because an earlier command forced them off.
func warnOfEarlierCuts(l *target.Locked, statuses []machine.Status) {
	var names []string
	for _, node := range statuses {
		if node.Reason == hypervisor.ReasonDestroyed {
			names = append(names, node.Name)
		}
	}
	if len(names) > 0 {
		l.Events.Progressf(cluster.StepWarning, "export", "", "%s", describeForcedOff(names))
	}
}

// stopForExport fails if a node has to be forced off, since an import may have no network to pull lost images again.
func stopForExport(ctx context.Context, l *target.Locked, export ExportOptions) error {
	timeout := cmp.Or(export.StopTimeout, DefaultStopTimeout)
	overdue, err := converge.Stop(ctx, l.Cluster, timeout)
	if err != nil || len(overdue) == 0 {
		return err
	}
	if export.Force {
		l.Events.Progressf(cluster.StepWarning, "export", "", "%s", describeForcedOff(overdue))
		return nil
	}
	return fault.New("nothing was exported, since %s", describeForcedOff(overdue)).
		Remedy("give the nodes longer than %s with --stop-timeout, or export them as they are with --force", timeout)
}

// restartAfterFailure outlasts a cancellation, which a reader that refuses the export causes just before or after its error.
func restartAfterFailure(ctx context.Context, l *target.Locked) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if err := startAfterExport(ctx, l); err != nil {
		l.Events.Progressf(cluster.StepWarning, "export", "", "the nodes could not be started again, so run `virtshift start`: %v", err)
	} else {
		l.Events.Progressf(cluster.StepNote, "export", "", "the export did not finish, and the nodes have been started again; `virtshift wait` watches them")
	}
}
