package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/virtshift/virtshift/internal/base/shell"

	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/ui"
	"github.com/virtshift/virtshift/provision"
)

// report carries a command's events to the user, and ends them with its result.
type report struct {
	mu sync.Mutex
	// json sends events to standard output, a line each.
	json    bool
	display *ui.Display
	// started is when the command began, or when the user last answered a question.
	started time.Time
	outcome provision.Outcome
	// seen has the findings that came as events, which is how failed checks come.
	seen  []cluster.Finding
	ended bool
}

// show is the app's cluster.Sink.
func (a *app) show(event cluster.Event) {
	r := &a.report
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ended:
	case r.json:
		encoder := json.NewEncoder(a.stdout)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(event)
	default:
		if r.display == nil {
			r.display = ui.New(a.stderr, ui.Options{Verbose: a.verbose, Started: r.started})
		}
		r.display.Show(event)
	}
	if event.Finding != nil {
		r.seen = append(r.seen, *event.Finding)
	}
	r.ended = r.ended || event.Type == cluster.EventResult
}

// endProgress takes the live display off the terminal, so that something else can be written there.
func (a *app) endProgress() {
	r := &a.report
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.display != nil {
		r.display.Close()
		r.display = nil
	}
}

// startClock makes the timings count from now.
func (a *app) startClock() {
	a.report.mu.Lock()
	defer a.report.mu.Unlock()
	a.report.started = time.Now()
}

// conclude keeps an outcome for the result event.
func (a *app) conclude(outcome provision.Outcome, err error) error {
	a.report.outcome = outcome
	return err
}

// finish ends every command. One that streams events gets its result, however it ended.
func (a *app) finish(command *cobra.Command, err error) {
	defer a.endProgress()
	outcome := a.report.outcome
	if command.Annotations[streamsEvents] == "" || err == nil && outcome.Name == "" {
		return
	}
	a.report.json = a.json()
	result := cluster.Event{
		Time: time.Now(), Type: cluster.EventResult, Step: string(outcome.Stage), Message: headline(outcome),
		Result: cluster.ResultReady, Findings: append([]cluster.Finding{}, outcome.Findings...),
		Kubeconfig: outcome.Kubeconfig, ConsoleURL: outcome.ConsoleURL,
	}
	if err != nil {
		result.Step, result.Result, result.Message = command.Name(), cluster.ResultFailed, err.Error()
	}
	if failure, ok := errors.AsType[*cluster.Error](err); ok {
		result.Remedy = failure.Remedy
	}
	if errors.Is(err, cluster.ErrPreflight) {
		result.Findings = append(result.Findings, a.report.seen...)
	}
	a.show(result)
	a.endProgress()
	if err == nil && !a.json() {
		a.printOutcome(outcome)
	}
}

func headline(outcome provision.Outcome) string {
	switch {
	case outcome.Stage == cluster.StageCluster:
		return fmt.Sprintf("Cluster %s is ready.", outcome.Name)
	case outcome.Stage == "":
		return fmt.Sprintf("Cluster %s is stopped.", outcome.Name)
	case outcome.Kubeconfig != "":
		return fmt.Sprintf("Cluster %s has reached the stage %s. `virtshift wait %[1]s` approves any node that asks, and waits until the cluster is ready.", outcome.Name, outcome.Stage)
	}
	return fmt.Sprintf("Cluster %s has reached the stage %s.", outcome.Name, outcome.Stage)
}

func (a *app) printOutcome(outcome provision.Outcome) {
	fmt.Fprintln(a.stdout, headline(outcome))
	if outcome.Stage != cluster.StageCluster {
		return
	}
	if outcome.ConsoleURL != "" {
		fmt.Fprintf(a.stdout, "  console:    %s\n", outcome.ConsoleURL)
		fmt.Fprintf(a.stdout, "  log in as:  kubeadmin, with the password in %s\n", filepath.Join(filepath.Dir(outcome.Kubeconfig), "kubeadmin-password"))
	}
	fmt.Fprintf(a.stdout, "  kubeconfig: export KUBECONFIG=%s\n", shell.Quote(outcome.Kubeconfig))
	fmt.Fprintf(a.stdout, "              or eval \"$(virtshift env%s)\"\n", a.sameCluster())
}

// sameCluster repeats the flags that chose this command's cluster.
func (a *app) sameCluster() (flags string) {
	if a.dir != "." {
		flags += " --dir " + shell.Quote(a.dir)
	}
	if a.cluster != "" {
		flags += " --cluster " + shell.Quote(a.cluster)
	}
	if a.uri != "" {
		flags += " --connect " + shell.Quote(a.uri)
	}
	return flags
}
