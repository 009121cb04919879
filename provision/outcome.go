package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
)

// DefaultTimeout bounds a call that waits for a cluster. Real installs take 30 to 50 minutes.
const DefaultTimeout = 2 * time.Hour

// Outcome is where a call left a cluster. With an error, only Findings is set.
type Outcome struct {
	Name  string
	Stage cluster.Stage
	// Kubeconfig is the path of the administrator's credentials, if the cluster has any.
	Kubeconfig string
	// ConsoleURL is set at cluster.StageCluster, if the cluster has a console.
	ConsoleURL string
	// Findings has causes first.
	Findings []cluster.Finding
}

// notReady is an error that matches cluster.ErrNotReady, and adds no words for it.
type notReady struct{ error }

func (e notReady) Unwrap() []error { return []error{e.error, cluster.ErrNotReady} }

var errTimedOut = notReady{errors.New("timed out")}

// bounded runs work under a timeout, which counts as the cluster not being ready.
func bounded(ctx context.Context, timeout time.Duration, work func(context.Context) (Outcome, error)) (Outcome, error) {
	if timeout < 0 {
		return Outcome{}, cluster.Invalidf("the timeout is %s; give a positive one, such as 90m", timeout)
	}
	timeout = cmp.Or(timeout, DefaultTimeout)
	timedOut := fmt.Errorf("%w after %s", errTimedOut, timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, timedOut)
	defer cancel()
	outcome, err := work(ctx)
	if err != nil && !errors.Is(err, timedOut) && errors.Is(context.Cause(ctx), timedOut) {
		err = fmt.Errorf("%w: %w", timedOut, err)
	}
	return outcome, err
}

// fail adds what is known of the cause to an error from libvirt.
func (s *session) fail(err error) (Outcome, error) {
	findings := s.explain(err)
	if len(findings) > 0 && findings[0].Severity == cluster.SeverityCause && !errors.Is(err, cluster.ErrInvalid) {
		err = notReady{err}
	}
	return Outcome{Findings: findings}, err
}
