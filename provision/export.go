package provision

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/workflow/converge"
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
	// Force exports though a node has an attached disk, which is left out, or has had to be forced off.
	Force bool
	// StopTimeout is how long the workers, and then the masters, get to shut down. Zero means DefaultStopTimeout.
	StopTimeout time.Duration
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Export writes a whole cluster, with its keys and pull secret but not its snapshots, to a new file
// of mode 0600. It shuts a running cluster down, and starts it again even if the export fails.
func Export(ctx context.Context, options Options, path string, export ExportOptions) (Outcome, error) {
	if export.StopTimeout < 0 {
		return Outcome{}, fault.Invalid("the stop timeout is %s", export.StopTimeout).Remedy("give a positive one, such as 10m")
	}
	return withLockedCluster(ctx, options, export.Timeout, recovery.Save, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		out, err := createOutput(path, export.Stdout)
		if err != nil {
			return Outcome{}, err
		}
		defer out.discard()
		if err := recovery.Settle(ctx, l.Cluster, recovery.Save); err != nil {
			return Outcome{}, err
		}
		if err := readiness.RecordVersion(ctx, l); err != nil {
			return Outcome{}, err
		}
		prepared, err := transfer.Prepare(ctx, l, export.Force)
		if err == nil && export.RenewCertificates {
			err = readiness.RenewCertificates(ctx, l)
		}
		if err != nil {
			return Outcome{}, err
		}
		state := l.Record.State()
		statuses, err := machine.Statuses(ctx, l.Libvirt, state, state.Plan.Nodes)
		if err != nil {
			return Outcome{}, err
		}
		running, stage := slices.ContainsFunc(statuses, machine.Status.Active), cluster.StageStarted
		if running && readiness.LooksReady(ctx, l.View()) {
			stage = state.Stage
		}
		warnOfEarlierCuts(l, statuses)
		err = stopForExport(ctx, l, export)
		if err == nil {
			err = writeExport(ctx, l, prepared, out)
		}
		switch {
		case !running:
			return Outcome{Name: state.Plan.Name}, err
		case err != nil:
			out.discard() // A partial file may have filled the disk that the nodes need.
			restartAfterFailure(ctx, l)
			return Outcome{}, err
		}
		return resume(ctx, l, stage)
	})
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

func writeExport(ctx context.Context, l *target.Locked, prepared *transfer.Export, out output) error {
	// A write to a pipe that nobody reads takes no context.
	_, err := parallel.WithContext(ctx, func() (any, error) { return nil, prepared.Write(ctx, out) })
	if err == nil {
		err = out.commit()
	}
	if err == nil {
		l.Events.Progressf(cluster.StepNote, "export", "", "%s %s", out.name, transfer.Secrets)
	}
	return err
}

// restartAfterFailure outlasts a cancellation, which a reader that refuses the export causes just before or after its error.
func restartAfterFailure(ctx context.Context, l *target.Locked) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if err := converge.Apply(ctx, l.Cluster); err != nil {
		l.Events.Progressf(cluster.StepWarning, "export", "", "the nodes could not be started again, so run `virtshift start`: %v", err)
	} else {
		l.Events.Progressf(cluster.StepNote, "export", "", "the export did not finish, and the nodes have been started again; `virtshift wait` watches them")
	}
}

// output is a file that gets its name only once it is whole, or a stream.
type output struct {
	io.Writer
	name    string
	commit  func() error
	discard func()
}

func createOutput(path string, stdout io.WriteCloser) (output, error) {
	if path == "-" && stdout != nil {
		return output{stdout, "the stream", stdout.Close, func() {}}, nil
	}
	_, err := os.Lstat(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return output{}, fault.Invalid("%w", cmp.Or(err, errors.New(path+" exists already"))).Remedy("remove it or choose another name; - is standard output")
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return output{}, fault.Invalid("%s cannot be written: %w", path, err).Remedy("choose a directory that exists and that you can write")
	}
	return output{file, path, file.CloseAtomicallyReplace, func() { _ = file.Cleanup() }}, nil
}
