package provision

import (
	"context"

	"github.com/virtshift/virtshift/cluster"
)

func (s *session) preflight(context.Context, *project, cluster.Plan, []string, cluster.Stage) (deferWorkers bool, err error) {
	return false, nil
}

func explainNoLibvirt(_ context.Context, _ *project, _ UpOptions, _ cluster.Sink, connectErr error) error {
	return connectErr
}

func (s *session) fit(context.Context, *cluster.Spec) {}

func (s *session) removeHostDNS(context.Context, cluster.Plan) error { return nil }
