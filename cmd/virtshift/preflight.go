package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/preflight"
	"github.com/virtshift/virtshift/provision"
)

func newPreflight(a *app) *cobra.Command {
	var mend provision.MendOptions
	var fix, undo, yes bool
	command := &cobra.Command{
		Use: "preflight", GroupID: groupBuild, Args: takesDirectory,
		Short: "Find the host's faults before any node boots, and mend them",
		Long: `Checks the host and the cluster directory, and gives a remedy for each fault. With
no config it assumes a default cluster. It changes nothing without --fix, which shows
each change, asks, uses sudo for the steps that need it, and keeps a journal for --undo.`,
		Example:     "  virtshift preflight\n  virtshift preflight --fix --only host-dns\n  virtshift preflight --external --dir upi",
		Annotations: map[string]string{afterInterrupt: "`virtshift preflight --undo` takes back any change that was begun"},
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			mend.Confirm = func(changes []provision.HostChange) error { return a.confirmChanges(ctx, yes, changes) }
			switch {
			case undo:
				return a.undo(ctx, mend)
			case fix || mend.DryRun:
				return a.fix(ctx, mend)
			}
			report, err := provision.Preflight(ctx, a.options(), mend.PreflightOptions)
			if err != nil {
				return err
			}
			return cmp.Or(a.print(report, func(w io.Writer) { writeChecks(w, report) }), report.Err())
		},
	}
	flags := command.Flags()
	flags.StringSliceVar(&mend.Only, "only", nil, "the `ids` of the only checks to make")
	flags.StringSliceVar(&mend.Skip, "skip", nil, "the `ids` of checks to leave out")
	flags.BoolVar(&mend.External, "external", false, "check the DNS records and ports of a cluster provisioned by other means")
	flags.BoolVar(&fix, "fix", false, "mend what is safe to mend")
	flags.BoolVar(&undo, "undo", false, "take back what --fix changed")
	flags.BoolVar(&mend.DryRun, "dry-run", false, "list what --fix or --undo would change")
	yesFlag(command, &yes)
	command.MarkFlagsMutuallyExclusive("fix", "undo")
	for _, name := range []string{"only", "skip"} {
		_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(cluster.CheckIDs(), cobra.ShellCompDirectiveNoFileComp))
	}
	return command
}

func (a *app) confirmChanges(ctx context.Context, yes bool, changes []provision.HostChange) error {
	writeChanges(a.stderr, "These changes to the host need root:", changes)
	return a.confirm(ctx, yes, fmt.Sprintf("Make %s?", count(len(changes), "change")))
}

func (a *app) fix(ctx context.Context, mend provision.MendOptions) error {
	mending, err := provision.Fix(ctx, a.options(), mend)
	if len(mending.Checks) == 0 {
		return err
	}
	printErr := a.print(mending, func(w io.Writer) {
		writeChecks(w, mending.Report)
		writeNotes(w, mending.Notes)
		switch {
		case len(mending.Changes) == 0:
			fmt.Fprintln(w, "There is nothing that --fix can mend.")
		case mend.DryRun:
			writeChanges(w, "--fix would make these changes:", mending.Changes)
		case err == nil:
			fmt.Fprintf(w, "Made %s, which `virtshift preflight --undo` takes back.\n", count(len(mending.Changes), "change"))
		}
	})
	return cmp.Or(err, printErr, mending.Err())
}

func (a *app) undo(ctx context.Context, mend provision.MendOptions) error {
	mending, err := provision.Undo(ctx, a.options(), mend)
	if err != nil && len(mending.Notes) == 0 {
		return err
	}
	return cmp.Or(err, a.print(mending, func(w io.Writer) {
		writeNotes(w, mending.Notes)
		switch {
		case len(mending.Changes) == 0:
			fmt.Fprintln(w, "There is nothing to undo.")
		case mend.DryRun:
			writeChanges(w, "--undo would make these changes:", mending.Changes)
		case len(mending.Notes) == 0:
			fmt.Fprintf(w, "Took back %s.\n", count(len(mending.Changes), "change"))
		}
	}))
}

func writeChecks(w io.Writer, report preflight.Report) {
	var fixable []string
	for _, result := range report.Checks {
		fmt.Fprintf(w, "%s\t%s\t%s\n", result.Status, result.ID, strings.ReplaceAll(result.Detail, "\n", "\n\t\t"))
		if result.Remedy != "" {
			fmt.Fprintf(w, "\t\tremedy: %s\n", result.Remedy)
		}
		if result.Fixable {
			fixable = append(fixable, result.ID)
		}
	}
	if len(fixable) > 0 {
		fmt.Fprintf(w, "\n`virtshift preflight --fix` can mend: %s\n", strings.Join(fixable, ", "))
	}
}

func writeNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(w, "note:", note)
	}
}

func writeChanges(w io.Writer, heading string, changes []provision.HostChange) {
	fmt.Fprintln(w, heading)
	for i, change := range changes {
		if i == 0 || changes[i-1].Check != change.Check {
			fmt.Fprintf(w, "  for %s:\n", change.Check)
		}
		fmt.Fprintf(w, "    %s\n", strings.ReplaceAll(change.Description, "\n", "\n    "))
	}
}
