package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/provision"
)

func newExport(a *app) *cobra.Command {
	var export provision.ExportOptions
	command := &cobra.Command{
		Use: "export [NAME] FILE", GroupID: groupOperate, Args: a.takesNameAnd("a file to write"),
		Short: "Write a whole cluster to one file",
		Long: `Shuts a running cluster down, writes its disks, plan and credentials to a new file,
and starts it again. The file - is standard output. The file holds the cluster's
keys and its pull secret, and none of its snapshots. If the pull secret has a real
login, export asks first; with no terminal it needs --with-pull-secret.`,
		Example: "  virtshift export demo.vsx --renew-certificates\n" +
			"  virtshift export demo - --with-pull-secret | ssh other virtshift import - --dir demo",
		Annotations: streaming("no file was kept; run `virtshift start` if a node is still stopped"),
		RunE: func(command *cobra.Command, args []string) error {
			if export.StopTimeout == 0 {
				return fault.Invalid("--stop-timeout is 0").Remedy("give a positive one, or cut the nodes' power first with `virtshift stop --timeout 0`")
			}
			if last(args) == "-" {
				if term.IsTerminal(int(os.Stdout.Fd())) {
					return fault.Invalid("standard output is a terminal").Remedy("pipe it to a program, or name a file")
				}
				export.Stdout, a.stdout = os.Stdout, a.stderr
			}
			return a.conclude(a.export(command.Context(), last(args), export))
		},
	}
	renewFlag(command, &export.RenewCertificates)
	command.Flags().BoolVar(&export.WithPullSecret, "with-pull-secret", false,
		"hand over the registry logins in the pull secret, without asking")
	command.Flags().BoolVar(&export.Force, "force", false,
		"export even if a node has to be forced off, may lack the room to start again, or has an attached disk, which is left out")
	command.Flags().DurationVar(&export.StopTimeout, "stop-timeout", provision.DefaultStopTimeout,
		"how long the workers, and then the masters, get to shut down")
	timeoutFlag(command, &export.Timeout)
	return command
}

// export asks on a terminal before a login leaves the host. The cluster is not locked while the question is open.
func (a *app) export(ctx context.Context, path string, export provision.ExportOptions) (provision.Outcome, error) {
	outcome, err := provision.Export(ctx, a.options(), path, export)
	if !errors.Is(err, provision.ErrPullSecret) || !term.IsTerminal(int(a.stdin.Fd())) {
		return outcome, err
	}
	const question = "The export will hold the cluster's pull secret, and whoever gets it can use those registry logins. Export it?"
	if err := a.confirm(ctx, false, question); err != nil {
		return provision.Outcome{}, err
	}
	export.WithPullSecret = true
	return provision.Export(ctx, a.options(), path, export)
}

func newImport(a *app) *cobra.Command {
	var in provision.ImportOptions
	command := &cobra.Command{
		Use: "import FILE", GroupID: groupBuild, Args: needs("a file from `virtshift export`"),
		Short: "Make a cluster from an export",
		Long: `Checks the host, makes the cluster in the file with its name and addresses, fills
--dir with its config and credentials, and waits for it. It needs no installer,
image or network. The file - is standard input.`,
		Example:     "  virtshift import demo.vsx --dir demo --pull-secret ~/pull-secret.txt",
		Annotations: streaming("run the same `virtshift import` again"),
		RunE: func(command *cobra.Command, args []string) error {
			in.Stdin = a.stdin
			return a.conclude(provision.Import(command.Context(), a.options(), args[0], in))
		},
	}
	command.Flags().StringVar(&in.StoragePath, "storage-path", cluster.DefaultStoragePath, "the host's `directory` for the cluster's disks")
	command.Flags().StringVar(&in.PullSecretFile, "pull-secret", "",
		"the `file` with the pull secret that the cluster gets in place of the exporter's")
	command.Flags().BoolVar(&in.RegisterDomain, "register-domain", false,
		"let libvirt route the cluster's domain in the host's systemd-resolved")
	skipFlag(command, &in.Skip)
	timeoutFlag(command, &in.Timeout)
	return command
}
