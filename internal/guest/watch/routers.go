package watch

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/virtshift/virtshift/internal/guest/kube"
)

// controllerLabel names the IngressController of a router pod. Only the controller "default" serves the whole of *.apps.
const controllerLabel = "ingresscontroller.operator.openshift.io/deployment-ingresscontroller"

// NodesWithRouter returns the short names of the planned nodes that have a pod of the default router.
// A pod counts from the moment that it is scheduled, so that a router which restarts does not change DNS twice.
func (a API) NodesWithRouter(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	pods, err := kube.Pods.In("openshift-ingress").List(ctx, a.Client)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, pod := range pods {
		ended := pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		node, planned := a.Plan.Node(pod.Spec.NodeName)
		if planned && !ended && pod.Labels[controllerLabel] == "default" {
			names = append(names, node.Name)
		}
	}
	return names, nil
}
