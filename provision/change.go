package provision

import (
	"context"
	"time"

	"github.com/virtshift/virtshift/cluster"
)

// tidyTimeout bounds what is undone after a cancellation, so that Ctrl-C still returns within 2 s.
const tidyTimeout = time.Second

// change runs work on an existing cluster, under its lock, once any interrupted save is given up.
func change(ctx context.Context, options Options, timeout time.Duration, work func(context.Context, *session) (Outcome, error)) (Outcome, error) {
	return bounded(ctx, timeout, func(ctx context.Context) (Outcome, error) {
		s, err := open(ctx, options, changing)
		if err != nil {
			return Outcome{}, err
		}
		defer s.close()
		if name := s.rec.Plan.Name; s.rec.Removing {
			return Outcome{}, cluster.Invalidf("cluster %s is half removed; run `virtshift down %s` to finish", name, name)
		} else if !s.rec.Booted() {
			return Outcome{}, cluster.Invalidf("cluster %s is half made; run `virtshift up --dir %s` to finish", name, s.rec.Dir)
		}
		if err := s.abandonSave(ctx); err != nil {
			return Outcome{}, err
		}
		return work(ctx, s)
	})
}

// resume makes everything in the record run, and watches it to a stage.
func (s *session) resume(ctx context.Context, stage cluster.Stage) (Outcome, error) {
	if err := s.finishRestore(ctx); err != nil {
		return s.fail(err)
	}
	if err := s.converge(ctx); err != nil {
		return s.fail(err)
	}
	if stage.AtLeast(cluster.StageBootstrap) && s.assets == nil {
		s.events.Progressf(cluster.StepWarning, "api", "", "the cluster's kubeconfig is gone from %s, so its API is not waited for and no node is approved", s.rec.Dir)
		stage = cluster.StageSSH
	}
	return s.watch(ctx, stage)
}
