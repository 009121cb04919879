package provision

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/addons"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/extras"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/install"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// UpOptions adjust Up.
type UpOptions struct {
	// Stage is where Up returns. Empty means cluster.StageCluster.
	Stage cluster.Stage
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
	// Skip lists preflight checks to leave out, besides those in virtshift.yaml.
	Skip []string
	// Release replaces the one in virtshift.yaml.
	Release string
	// Name replaces metadata.name. The directory goes by it until Down.
	Name string
	// BundleOnFailure, if set, is the path that Gather is given when a cluster has been made and Up fails.
	BundleOnFailure string
}

// Up checks the host, makes whatever the directory's cluster lacks, and watches
// it to a stage. At cluster.StageCluster it then converges the add-ons. On a finished
// cluster it changes nothing. A cluster that fails is kept for inspection.
func Up(ctx context.Context, options Options, up UpOptions) (Outcome, error) {
	outcome, err := bringUp(ctx, options, up)
	if err != nil && ctx.Err() == nil && up.BundleOnFailure != "" && !errors.Is(err, host.ErrLocked) {
		outcome.Bundle = gatherAfterFailure(ctx, options, up.BundleOnFailure, err)
	}
	return outcome, err
}

func bringUp(ctx context.Context, options Options, up UpOptions) (Outcome, error) {
	return withTimeout(ctx, up.Timeout, func(ctx context.Context) (Outcome, error) {
		request, err := readRequest(options, up)
		if err != nil {
			return Outcome{}, err
		}
		// The files may be edited while the cluster installs.
		digest := project.Digest(request.Project.Dir)
		conn, err := target.Connect(ctx, request.Project.Spec.URI)
		if err != nil {
			return Outcome{}, hostcheck.ExplainNoLibvirt(ctx, request.Project, request.Checks(), options.Events, err)
		}
		defer conn.Close()
		conn.Program, conn.LockTimeout = options.Program, options.LockTimeout
		l, err := conn.LockProject(ctx, request.Project, options.Events)
		if err != nil {
			return Outcome{}, err
		}
		defer l.Record.Close()
		ctx = l.Record.Context()

		if err := install.EnsureRecord(ctx, l, request); err != nil {
			return Outcome{}, err
		}
		if err := converge.Apply(ctx, l.Cluster); err != nil {
			return rollBackOrExplain(ctx, l, err)
		}
		result, err := readiness.AfterStart(ctx, l, request.Stage)
		if err == nil && request.Stage == cluster.StageCluster {
			err = extras.Converge(ctx, l, request.Project.Spec.Addons, request.Manifests)
		}
		if err == nil {
			err = l.Record.Update(ctx, func(state *record.State) error {
				state.ConfigDigest = digest
				return nil
			})
		}
		return outcomeOf(l.View(), request.Stage, result, err)
	})
}

func readRequest(options Options, up UpOptions) (install.Request, error) {
	stage, err := cluster.ParseStage(string(cmp.Or(up.Stage, cluster.StageCluster)))
	if err := cmp.Or(err, cluster.ValidateCheckIDs(up.Skip)); err != nil {
		return install.Request{}, err
	}
	p, err := project.LoadAs(options.dir(), options.URI, up.Name)
	if err == nil {
		err = p.SetReleaseFlag(up.Release)
	}
	switch {
	case err != nil:
	case options.Cluster != "" && options.Cluster != p.Spec.Name:
		err = fault.Invalid("--cluster is %s, but %s describes %s", options.Cluster, p.Dir, p.Spec.Name).Remedy("up takes its cluster from --dir, and --name gives it another name")
	case p.UserAssets && p.Assets.Kubeconfig == nil && stage.AtLeast(cluster.StageBootstrap):
		err = fault.Invalid("%s has no auth/kubeconfig, which is needed to wait past ssh", p.Dir).Remedy("put the installer's there, or use --wait-for ssh")
	}
	request := install.Request{Project: p, Stage: stage, Skip: up.Skip}
	if err == nil {
		request.Manifests, err = addons.ReadManifests(p.Spec.Addons.Apply)
	}
	return request, err
}

// rollBackOrExplain rolls back when the input was invalid and no node has booted, since there is nothing to inspect.
func rollBackOrExplain(ctx context.Context, l *target.Locked, err error) (Outcome, error) {
	if errors.Is(err, cluster.ErrInvalid) && !l.Record.State().Booted() {
		_, removeErr := converge.Destroy(ctx, l.Cluster)
		return Outcome{}, errors.Join(err, removeErr)
	}
	return explain(l.View(), err)
}

// WaitOptions adjust Wait.
type WaitOptions struct {
	// Stage is where Wait returns. Empty means cluster.StageCluster.
	Stage cluster.Stage
	// Timeout bounds the whole call. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Wait is the watch of Up alone: it approves nodes and removes the bootstrap
// node, but mends nothing. It may run beside another command.
func Wait(ctx context.Context, options Options, wait WaitOptions) (Outcome, error) {
	return withTimeout(ctx, wait.Timeout, func(ctx context.Context) (Outcome, error) {
		stage, err := cluster.ParseStage(string(cmp.Or(wait.Stage, cluster.StageCluster)))
		if err != nil {
			return Outcome{}, err
		}
		return withCluster(ctx, options, func(c *target.Cluster) (Outcome, error) {
			result, err := readiness.Beside(ctx, c, stage, options.Events)
			return outcomeOf(c, stage, result, err)
		})
	})
}
