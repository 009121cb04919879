package main

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/provision"
)

// app is the global flags and the standard streams.
type app struct {
	stdin          *os.File
	stdout, stderr io.Writer

	dir, cluster, uri, output string
	verbose                   bool
	lockTimeout               time.Duration
	// parsed is set once cobra has accepted the command line.
	parsed bool
	// printed is set once a result has gone to standard output.
	printed bool
	report  report
}

// The groups of the help.
const (
	groupBuild   = "build"
	groupInspect = "inspect"
	groupOperate = "operate"
)

// commands are in the order of the help.
var commands = []func(*app) *cobra.Command{
	newInit, newPreflight, newPlan, newUp, newImport, newWait, newDown, newPrune,
	newStatus, newList, newDiagnose, newGather,
	newEnv, newLogin, newCredentials, newCA, newLoad, newSSH, newConsole, newStop, newStart, newNode, newScale, newSnapshot, newExport, newProxy, newExpose, newImage, newRelease, newCache, newServe,
	newVersion, newCompletion,
}

// The keys of a command's annotations.
const (
	// streamsEvents marks a command whose JSON output is its events, ending in a result.
	streamsEvents = "streams-events"
	// afterInterrupt says how to go on after Ctrl-C.
	afterInterrupt = "after-interrupt"
)

func (a *app) newRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "virtshift",
		Short: "Bring up OpenShift or OKD on libvirt, or learn within seconds why not",
		Long: `virtshift brings up a multi-node OpenShift or OKD cluster on libvirt. It checks the
host first, makes the network, DNS, storage and nodes, watches them to readiness,
names the cause when something fails, and removes exactly what it made.

Exit status: 0 done; 1 other failure; 2 bad usage or input; 3 preflight failed;
4 the cluster did not become ready, or diagnose found a cause; 130 interrupted.`,
		Example:            "  virtshift init --dir demo\n  virtshift up --dir demo\n  virtshift down demo",
		SilenceUsage:       true,
		SilenceErrors:      true,
		DisableSuggestions: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if a.output != "text" && a.output != "json" {
				return fault.New("--output is %q", a.output).Remedy("use text or json")
			}
			// cobra checks these only after this hook.
			if err := errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups()); err != nil {
				return err
			}
			a.parsed = true
			a.report.json = a.json() && command.Annotations[streamsEvents] != ""
			return nil
		},
	}
	root.SetFlagErrorFunc(suggestFlag)
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	flags := root.PersistentFlags()
	flags.StringVar(&a.dir, "dir", ".", "the cluster `directory`")
	flags.StringVar(&a.cluster, "cluster", "", "the `name` of an existing cluster, in place of --dir")
	flags.StringVarP(&a.uri, "connect", "c", "", "libvirt's `URI` (default: from virtshift.yaml or LIBVIRT_DEFAULT_URI, else "+cluster.DefaultURI+")")
	flags.StringVarP(&a.output, "output", "o", "text", "the `format` of results: text or json")
	flags.DurationVar(&a.lockTimeout, "lock-timeout", 0, "how long to wait for another command that is changing the cluster, such as 10m")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "print every event as a line of its own")
	_ = root.MarkPersistentFlagDirname("dir")
	_ = root.RegisterFlagCompletionFunc("cluster", a.completeClusters)
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))

	root.AddGroup(
		&cobra.Group{ID: groupBuild, Title: "Make and remove a cluster:"},
		&cobra.Group{ID: groupInspect, Title: "Look at it:"},
		&cobra.Group{ID: groupOperate, Title: "Live with it:"},
	)
	for _, newCommand := range commands {
		root.AddCommand(newCommand(a))
	}
	return root
}

func (a *app) options() provision.Options {
	program, _ := os.Executable() // Without it, the PATH is searched.
	return provision.Options{Dir: a.dir, Cluster: a.cluster, URI: a.uri, Events: a.show, Program: program, LockTimeout: a.lockTimeout}
}

// interruption replaces an error that only echoes Ctrl-C with how to go on.
func interruption(command *cobra.Command) error {
	if next := command.Annotations[afterInterrupt]; next != "" {
		return fault.New("%w", errInterrupted).Remedy("%s", next)
	}
	return errInterrupted
}

// streaming annotates a command that streams events, with how to go on after Ctrl-C.
func streaming(next string) map[string]string {
	return map[string]string{streamsEvents: "true", afterInterrupt: next}
}
