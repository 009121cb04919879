package readiness

import (
	"context"
	"errors"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/members"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// CurrentPullSecret asks the cluster. It is empty if the cluster is stopped or does not answer at once.
func CurrentPullSecret(ctx context.Context, c *target.Cluster) (secret cluster.Secret) {
	askBriefly(ctx, c, func(ctx context.Context, api watch.API) { secret, _ = members.PullSecret(ctx, api.Client) })
	return secret
}

// givePullSecret hands an imported cluster the importer's pull secret, if that is still to be done. It waits
// until bootstrap is gone, because the masters must first find the configuration that bootstrap rendered for them.
func (w waiter) givePullSecret(ctx context.Context, api watch.API, state *record.State) error {
	if !state.PullSecretPending || !state.Bootstrapped() {
		return nil
	}
	err := watch.Until(ctx, w.events, "pull-secret", "run `oc get secret pull-secret -n openshift-config`", func() (bool, string) {
		if err := members.SetPullSecret(ctx, api.Client, w.Files.Assets.PullSecret()); err != nil {
			return false, err.Error()
		}
		return true, "the cluster has the pull secret that the import was given"
	})
	if err != nil {
		return err
	}
	err = w.change(ctx, func(c converge.Cluster) error {
		return c.Record.Update(ctx, func(state *record.State) error {
			state.PullSecretPending = false
			return nil
		})
	})
	if errors.Is(err, host.ErrLocked) {
		return nil // The next wait does the same again.
	}
	return err
}
