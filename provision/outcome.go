package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// DefaultTimeout bounds a call that waits for a cluster. Real installs take 30 to 50 minutes.
const DefaultTimeout = 2 * time.Hour

// Outcome is where a call left a cluster. With an error, only Findings and Bundle are set.
type Outcome struct {
	Name  string
	Stage cluster.Stage
	// Kubeconfig is the path of the administrator's credentials, if the cluster has any.
	Kubeconfig string
	// ConsoleURL is set at cluster.StageCluster, if the cluster has a console.
	ConsoleURL string
	// Healed says that RestoreSnapshot had to wait for the cluster to recover from the snapshot's age.
	// Saving the snapshot again, with SaveOptions.Replace, spares the next restore that wait.
	Healed bool
	// Findings has causes first.
	Findings []cluster.Finding
	// Bundle is the path of the one that UpOptions.BundleOnFailure asked for.
	Bundle string
}

// withTimeout runs work under a timeout, which counts as the cluster not being ready.
func withTimeout(ctx context.Context, timeout time.Duration, work func(context.Context) (Outcome, error)) (Outcome, error) {
	if timeout < 0 {
		return Outcome{}, fault.Invalid("the timeout is %s", timeout).Remedy("give a positive one, such as 90m")
	}
	timeout = cmp.Or(timeout, DefaultTimeout)
	timedOut := fmt.Errorf("%w after %s", readiness.ErrTimedOut, timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, timedOut)
	defer cancel()
	outcome, err := work(ctx)
	if err != nil && !errors.Is(err, timedOut) && errors.Is(context.Cause(ctx), timedOut) {
		err = fmt.Errorf("%w: %w", timedOut, err)
	}
	return outcome, err
}

// resume makes everything in the record run, and watches it to a stage.
func resume(ctx context.Context, l *target.Locked, stage cluster.Stage) (Outcome, error) {
	if err := converge.Apply(ctx, l.Cluster); err != nil {
		return explain(l.View(), err)
	}
	return watchAfterStart(ctx, l, stage)
}

// watchAfterStart settles for the stage ssh if the cluster's files are not to be had.
func watchAfterStart(ctx context.Context, l *target.Locked, stage cluster.Stage) (Outcome, error) {
	if stage.AtLeast(cluster.StageBootstrap) && l.Files.Err != nil {
		l.Events.Progressf(cluster.StepWarning, "api", "", "the API is not waited for, and no node is approved: %v", l.Files.Err)
		stage = cluster.StageSSH
	}
	result, err := readiness.AfterStart(ctx, l, stage)
	return outcomeOf(l.View(), stage, result, err)
}

func outcomeOf(c *target.Cluster, stage cluster.Stage, result readiness.Result, err error) (Outcome, error) {
	switch {
	case err != nil && len(result.Findings) == 0 && !errors.As(err, new(*watch.Unmet)):
		return explain(c, err)
	case err != nil:
		return Outcome{Findings: result.Findings}, withCause(err, result.Findings)
	}
	outcome := Outcome{Name: c.State.Plan.Name, Stage: stage, ConsoleURL: result.ConsoleURL}
	if c.Files.Kubeconfig() != nil {
		outcome.Kubeconfig = c.Files.Assets.KubeconfigPath()
	}
	return outcome, nil
}

// explain adds what is known of the cause to an error from libvirt or QEMU.
func explain(c *target.Cluster, err error) (Outcome, error) {
	findings := diagnose.Explain(diagnose.Options{Cluster: c.State.Plan.Name, Redactor: c.Redactor(nil)}, err)
	if errIfCause(findings) != nil && !errors.Is(err, cluster.ErrInvalid) {
		err = withCause(fault.Mark(err, cluster.ErrNotReady), findings)
	}
	return Outcome{Findings: findings}, err
}

// withCause ends an error in its cause and what to do next, since the last lines are those that people read.
func withCause(err error, findings []cluster.Finding) error {
	if errIfCause(findings) == nil || errors.As(err, new(*cluster.Error)) {
		return err
	}
	return fault.New("%w\n%s: %s", err, findings[0].ID, findings[0].Summary).Remedy("%s", findings[0].Remedy)
}

func errIfCause(findings []cluster.Finding) error {
	if len(findings) > 0 && findings[0].Severity == cluster.SeverityCause {
		return fault.Mark(fmt.Errorf("found a cause: %s", findings[0].ID), cluster.ErrNotReady)
	}
	return nil
}
