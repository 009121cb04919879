package main

import (
	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/provision"
)

const aNode = "a node, such as master-0"

func newSSH(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "ssh NODE [-- COMMAND...]", GroupID: groupOperate, ValidArgsFunction: firstArgument(a.completeNodes),
		Args: func(command *cobra.Command, args []string) error {
			return needs(aNode)(command, args[:min(len(args), 1)])
		},
		Short:   "Open a shell on a node, or run a command there",
		Long:    "Logs in as core, with the cluster's own key or one of yours, and exits with the\ncommand's status. It leaves known_hosts alone.",
		Example: "  virtshift ssh master-0\n  virtshift ssh bootstrap -- sudo journalctl -u bootkube",
		RunE: func(command *cobra.Command, args []string) error {
			status, err := provision.SSH(command.Context(), a.options(), args[0], args[1:], provision.Streams{In: a.stdin, Out: a.stdout, Err: a.stderr})
			if status != 0 {
				return exitStatus(status)
			}
			return err
		},
	}
}
