package evidence

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/virtshift/virtshift/internal/guest/kube"
)

// objects is what we read of the API. The types keep only what a diagnosis
// uses, which holds memory down and keeps pods' environments out of bundles.
type objects struct {
	Nodes       []conditioned `json:"nodes"`
	Operators   []conditioned `json:"clusterOperators"`
	Versions    []conditioned `json:"clusterVersions"`
	Pools       []conditioned `json:"machineConfigPools"`
	Requests    []request     `json:"certificateSigningRequests"`
	MachineSets []machineSet  `json:"machineSets"`
	Pods        []pod         `json:"pods"`
	Events      []event       `json:"warnings"`
	// Bootstrap has the ConfigMap that bootstrap makes when it is complete.
	Bootstrap []conditioned `json:"bootstrap"`
	// nodesKnown tells an empty list of nodes from one that could not be read.
	nodesKnown bool
}

type metadata struct {
	Namespace string      `json:"namespace,omitempty"`
	Name      string      `json:"name"`
	Created   metav1.Time `json:"creationTimestamp"`
}

type conditioned struct {
	Metadata metadata `json:"metadata"`
	Status   struct {
		Conditions kube.Conditions `json:"conditions,omitempty"`
	} `json:"status"`
}

type request struct {
	Metadata metadata `json:"metadata"`
	Spec     struct {
		Username string `json:"username"`
	} `json:"spec"`
	Status struct {
		Conditions kube.Conditions `json:"conditions,omitempty"`
	} `json:"status"`
}

type machineSet struct {
	Metadata metadata `json:"metadata"`
	Spec     replicas `json:"spec"`
	Status   replicas `json:"status"`
}

type replicas struct {
	Replicas int `json:"replicas"`
}

type pod struct {
	Metadata metadata `json:"metadata"`
	Status   struct {
		Phase          string          `json:"phase"`
		Conditions     kube.Conditions `json:"conditions,omitempty"`
		InitContainers []container     `json:"initContainerStatuses,omitempty"`
		Containers     []container     `json:"containerStatuses,omitempty"`
	} `json:"status"`
}

type container struct {
	Name      string                `json:"name"`
	State     corev1.ContainerState `json:"state"`
	LastState corev1.ContainerState `json:"lastState"`
}

type event struct {
	Metadata metadata    `json:"metadata"`
	Object   metadata    `json:"involvedObject"`
	Reason   string      `json:"reason"`
	Message  string      `json:"message"`
	Last     metav1.Time `json:"lastTimestamp"`
}

var (
	events      = corev1.SchemeGroupVersion.WithResource("events")
	machineSets = schema.GroupVersionResource{Group: "machine.openshift.io", Version: "v1beta1", Resource: "machinesets"}
)

// openObjects returns a function that reads every kind. What a cluster does
// not serve, or not yet, is read as empty.
func (c *collector) openObjects(ctx context.Context) func() *objects {
	nodes := open(ctx, c, kube.Resource[conditioned]{GroupVersionResource: kube.Nodes.GroupVersionResource})
	operators := open(ctx, c, kube.Resource[conditioned]{GroupVersionResource: kube.ClusterOperators.GroupVersionResource})
	versions := open(ctx, c, kube.Resource[conditioned]{GroupVersionResource: kube.ClusterVersions.GroupVersionResource})
	pools := open(ctx, c, kube.Resource[conditioned]{GroupVersionResource: kube.MachineConfigPools.GroupVersionResource})
	requests := open(ctx, c, kube.Resource[request]{GroupVersionResource: kube.CSRs.GroupVersionResource, OldVersion: kube.CSRs.OldVersion})
	sets := open(ctx, c, kube.Resource[machineSet]{GroupVersionResource: machineSets})
	pods := open(ctx, c, kube.Resource[pod]{GroupVersionResource: kube.Pods.GroupVersionResource}.Where("status.phase!=Succeeded"))
	warnings := open(ctx, c, kube.Resource[event]{GroupVersionResource: events}.Where("type=Warning"))
	bootstrap := open(ctx, c, kube.Resource[conditioned]{GroupVersionResource: kube.ConfigMaps.GroupVersionResource}.In("kube-system").Where("metadata.name=bootstrap"))
	return func() *objects {
		var o objects
		var err error
		o.Nodes, err = nodes()
		o.nodesKnown = err == nil
		o.Operators, _ = operators()
		o.Versions, _ = versions()
		o.Pools, _ = pools()
		o.Requests, _ = requests()
		o.MachineSets, _ = sets()
		o.Pods, _ = pods()
		o.Events, _ = warnings()
		o.Bootstrap, _ = bootstrap()
		return &o
	}
}

func open[T any](ctx context.Context, c *collector, resource kube.Resource[T]) func() ([]T, error) {
	if c.live {
		return resource.Mirror(ctx, c.api.client, nil).Objects
	}
	return func() ([]T, error) { return resource.List(ctx, c.api.client) }
}

// bootstrapEnd is when bootstrap completed, or zero.
func (o *objects) bootstrapEnd() time.Time {
	if len(o.Bootstrap) == 0 {
		return time.Time{}
	}
	return o.Bootstrap[0].Metadata.Created.Time
}

// installed reports whether the install has completed once. The cluster version is Available from then on.
func (o *objects) installed() bool {
	return len(o.Versions) > 0 && o.Versions[0].Status.Conditions.True("Available")
}

// upgrading reports whether an installed cluster is going to another release. The pools finish after the cluster version does.
func (o *objects) upgrading() bool {
	updating := func(pool conditioned) bool { return pool.Status.Conditions.True("Updating") }
	return o.installed() && (o.Versions[0].Status.Conditions.True("Progressing") || slices.ContainsFunc(o.Pools, updating))
}
