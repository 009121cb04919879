package provision

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/workflow/transfer"
)

// ImportOptions adjust Import.
type ImportOptions struct {
	// Stdin gives the export if the path is "-".
	Stdin io.Reader
	// StoragePath is where the cluster's pool goes on the host. Empty means cluster.DefaultStoragePath.
	StoragePath string
	// PullSecretFile, if set, holds the pull secret that the cluster gets in place of the exporter's.
	PullSecretFile string
	// RegisterDomain lets libvirt route the cluster's domain, which the file chooses, in the host's systemd-resolved.
	RegisterDomain bool
	// Skip lists preflight checks to leave out.
	Skip []string
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Import makes the cluster in a file from Export, with its name and addresses, and fills the
// directory, in which it replaces nothing. It waits for the stage that the cluster's Up asked for.
// A file or host that it refuses is left with nothing made. The same call again finishes an import that was interrupted.
func Import(ctx context.Context, options Options, path string, in ImportOptions) (Outcome, error) {
	return withTimeout(ctx, in.Timeout, func(ctx context.Context) (Outcome, error) {
		to, err := destinationOf(options, in)
		if err != nil {
			return Outcome{}, err
		}
		return withExport(ctx, path, in.Stdin, func(file *transfer.File) (Outcome, error) {
			if options.Cluster != "" && options.Cluster != file.Name() {
				return Outcome{}, fault.Invalid("--cluster is %s, but the export holds %s", options.Cluster, file.Name()).Remedy("drop it: an imported cluster keeps its name")
			}
			conn, err := options.ref().Connect(ctx)
			if err != nil {
				return Outcome{}, err
			}
			defer conn.Close()
			conn.Program, conn.LockTimeout = options.Program, options.LockTimeout
			l, err := conn.LockName(ctx, file.Name(), options.Events)
			if err != nil {
				return Outcome{}, err
			}
			defer l.Record.Close()
			ctx := l.Record.Context()
			if err := file.Import(ctx, l, to); err != nil {
				return Outcome{}, err
			}
			l.Events.Progressf(cluster.StepNote, "import", "", "the export %s, and guard %s as well", transfer.Secrets, l.Files.Dir)
			if err := transfer.StartNodes(ctx, l); err != nil {
				return explain(l.View(), err)
			}
			if state := l.Record.State(); state.PullSecretPending && state.Stage != cluster.StageCluster {
				l.Events.Progressf(cluster.StepNote, "import", "",
					"the cluster gets its new pull secret once `virtshift wait` or `up` reaches its API")
			}
			return watchAfterStart(ctx, l, l.Record.State().Stage)
		})
	})
}

func destinationOf(options Options, in ImportOptions) (to transfer.Destination, err error) {
	if err := cluster.ValidateCheckIDs(in.Skip); err != nil {
		return to, err
	}
	to = transfer.Destination{Dir: options.dir(), StoragePath: in.StoragePath, Skip: in.Skip, RegisterDomain: in.RegisterDomain}
	if in.PullSecretFile != "" {
		to.PullSecret, err = transfer.ReadPullSecret(in.PullSecretFile)
	}
	return to, err
}

// ExportedName is the name of the cluster in a file from Export.
func ExportedName(ctx context.Context, path string) (string, error) {
	return withExport(ctx, path, nil, func(file *transfer.File) (string, error) { return file.Name(), nil })
}

func withExport[T any](ctx context.Context, path string, stdin io.Reader, work func(*transfer.File) (T, error)) (none T, err error) {
	source, r := "standard input", stdin
	if path != "-" || stdin == nil {
		opened, err := os.Open(path)
		if err != nil {
			return none, fault.Invalid("%w", err).Remedy("name a file that `virtshift export` wrote, or - for standard input")
		}
		defer func() { _ = opened.Close() }()
		source, r = path, opened
	}
	file, err := parallel.WithContext(ctx, func() (*transfer.File, error) { return transfer.Open(source, r) })
	if err != nil {
		return none, err
	}
	defer file.Close()
	return work(file)
}
