package watch

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/virtshift/virtshift/internal/guest/kube"
)

// stalePods renew a short-lived credential by a timer, and never look at the date. Timers
// stand still while a node is paused, so after a long pause these pods use expired credentials.
var stalePods = []kube.Resource[corev1.Pod]{
	// Multus's client certificate lasts a day. Without it, no new pod gets a network.
	kube.Pods.In("openshift-multus").Labelled("app=multus"),
	// The controller manager refreshes every service account's login to the internal registry, which lasts an hour.
	kube.Pods.In("openshift-controller-manager").Labelled("controller-manager=true"),
}

// RestartStalePods deletes the pods that a long pause has left with expired credentials, so that their owners replace them.
//
// It does not wait for the nodes first. A kubelet acts on a deletion only once it has a valid certificate, which
// is what the new Multus logs in with. And the API may reach the kubelets only after a rollout that needs Multus.
func (a API) RestartStalePods(ctx context.Context) error {
	return Until(ctx, a.Events, "stale-pods", clusterHint, func() (bool, string) {
		ctx, cancel := context.WithTimeout(ctx, 3*lookupTimeout)
		defer cancel()
		var err error
		for _, pods := range stalePods {
			err = errors.Join(err, pods.DeleteAll(ctx, a.Client))
		}
		if err != nil {
			return false, Describe(err)
		}
		return true, "restarted Multus and OpenShift's controller manager, whose credentials have aged during the pause"
	})
}
