package main

import (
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
keys and its pull secret, and none of its snapshots.`,
		Example:     "  virtshift export demo.vsx --renew-certificates\n  virtshift export demo - | ssh other virtshift import - --dir demo",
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
			return a.conclude(provision.Export(command.Context(), a.options(), last(args), export))
		},
	}
	renewFlag(command, &export.RenewCertificates)
	command.Flags().BoolVar(&export.Force, "force", false, "export even if a node has to be forced off, or has an attached disk, which is left out")
	command.Flags().DurationVar(&export.StopTimeout, "stop-timeout", provision.DefaultStopTimeout,
		"how long the workers, and then the masters, get to shut down")
	timeoutFlag(command, &export.Timeout)
	return command
}

func newImport(a *app) *cobra.Command {
	var in provision.ImportOptions
	command := &cobra.Command{
		Use: "import FILE", GroupID: groupBuild, Args: needs("a file from `virtshift export`"),
		Short: "Make a cluster from an export",
		Long: `Checks the host, makes the cluster in the file with its name and addresses, fills
--dir with its config and credentials, and waits for it. It needs no installer,
image or network. The file - is standard input.`,
		Example:     "  virtshift import demo.vsx --dir demo",
		Annotations: streaming("run `virtshift start` if the cluster has been made, and otherwise the same `virtshift import`"),
		RunE: func(command *cobra.Command, args []string) error {
			in.Stdin = a.stdin
			return a.conclude(provision.Import(command.Context(), a.options(), args[0], in))
		},
	}
	command.Flags().StringVar(&in.StoragePath, "storage-path", cluster.DefaultStoragePath, "the host's `directory` for the cluster's disks")
	skipFlag(command, &in.Skip)
	timeoutFlag(command, &in.Timeout)
	return command
}
