package evidence

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/guest/kube"
)

const (
	// Kubernetes keeps a warning for hours, and a container's last end for ever.
	recentWarning = time.Minute
	recentKill    = 15 * time.Minute
)

// judgeObjects finds what is wrong with the API's objects.
func (c *collector) judgeObjects(v *view, o *objects) []diagnose.Fact {
	facts := slices.Concat(podMessages(o.Pods), warningMessages(o.Events))
	for _, node := range o.Nodes {
		if name := node.Metadata.Name; diagnose.IsBadNodeName(name) {
			facts = append(facts, fact(diagnose.NodeMisnamed, name, "a Node is called %s", name))
		}
	}
	// Operators and routers rightly complain of a node that the user has stopped.
	if !o.nodesKnown || len(v.NodesLeftOff()) > 0 {
		return facts
	}
	bootstrapped := v.Bootstrapped() || !o.bootstrapEnd().IsZero()
	if bootstrapped {
		facts = slices.Concat(facts, c.missingWorkers(v, o), c.pendingRouters(v, o))
	}
	return append(facts, c.unhealthyOperators(v, o, bootstrapped)...)
}

func (o *objects) node(v *view, planned cluster.Node) (conditioned, bool) {
	at := slices.IndexFunc(o.Nodes, func(n conditioned) bool {
		return n.Metadata.Name == v.Plan.Hostname(planned) || n.Metadata.Name == planned.Name
	})
	if at < 0 {
		return conditioned{}, false
	}
	return o.Nodes[at], true
}

func (c *collector) missingWorkers(v *view, o *objects) (facts []diagnose.Fact) {
	for _, planned := range v.running() {
		if _, joined := o.node(v, planned); !joined && planned.Role == cluster.RoleWorker {
			absent := fact(diagnose.WorkerAbsent, planned.Name, "%s runs and bootstrap is complete, but there is no Node %s", planned.Name, v.Plan.Hostname(planned))
			facts = append(facts, c.since(absent, o.bootstrapEnd(), v.runningSince(planned)))
		}
	}
	// Duplicates and strangers' requests stay pending in a healthy cluster too.
	if len(facts) > 0 {
		for _, r := range o.Requests {
			if len(r.Status.Conditions) == 0 && strings.HasSuffix(r.Spec.Username, ":node-bootstrapper") {
				pending := fact(diagnose.RequestPending, r.Metadata.Name, "the certificate request %s of a new node is pending", r.Metadata.Name)
				facts = append(facts, c.since(pending, r.Metadata.Created.Time))
			}
		}
	}
	for _, set := range o.MachineSets {
		if name := set.Metadata.Namespace + "/" + set.Metadata.Name; set.Spec.Replicas > 0 && set.Status.Replicas == 0 {
			empty := fact(diagnose.MachineSetEmpty, name, "MachineSet %s wants %d machines and has none", name, set.Spec.Replicas)
			facts = append(facts, c.since(empty, set.Metadata.Created.Time, o.bootstrapEnd()))
		}
	}
	return facts
}

// workersReady reports whether every planned worker is Ready, and since when.
func workersReady(v *view, o *objects) (since time.Time, ready bool) {
	for _, planned := range v.Plan.NodesOf(cluster.RoleWorker) {
		node, _ := o.node(v, planned)
		if !node.Status.Conditions.True("Ready") {
			return time.Time{}, false
		}
		if became := node.Status.Conditions.Get("Ready").LastTransitionTime; became.After(since) {
			since = became.Time
		}
	}
	return since, true
}

// pendingRouters finds the routers for which no node is still to come. An
// installed cluster does with one router, as after it has been scaled down.
func (c *collector) pendingRouters(v *view, o *objects) (facts []diagnose.Fact) {
	if o.upgrading() {
		return nil // The router of a drained node waits until that node is back.
	}
	joined, hasWorkers := workersReady(v, o)
	if !hasWorkers || slices.ContainsFunc(v.Plan.NodesOf(cluster.RoleMaster), func(planned cluster.Node) bool {
		node, _ := o.node(v, planned)
		return !node.Status.Conditions.True("Ready")
	}) {
		return nil
	}
	for _, p := range o.Pods {
		if p.Metadata.Namespace != "openshift-ingress" || !strings.HasPrefix(p.Metadata.Name, "router-default-") {
			continue
		}
		if scheduled := p.Status.Conditions.Get(string(corev1.PodScheduled)); scheduled.Status == metav1.ConditionFalse {
			pending := fact(diagnose.RouterPending, p.Metadata.Name, "%s", scheduled.Message)
			facts = append(facts, c.since(pending, scheduled.LastTransitionTime.Time, joined))
		} else if o.installed() {
			return nil
		}
	}
	return facts
}

func (c *collector) unhealthyOperators(v *view, o *objects, bootstrapped bool) (facts []diagnose.Fact) {
	joined, hasWorkers := workersReady(v, o)
	// Conditions from before a restart say nothing of how long a fault has lasted.
	started := v.runningSince(v.Plan.NodesOf(cluster.RoleMaster)[0])
	judge := func(kind string, object conditioned) {
		name, conditions := object.Metadata.Name, object.Status.Conditions
		condition, finding := conditions.Get("Degraded"), diagnose.OperatorDegraded
		if condition.Status != metav1.ConditionTrue {
			condition, finding = conditions.Get("Available"), diagnose.OperatorSettling
			if condition.Status != metav1.ConditionFalse || !bootstrapped {
				return
			}
		}
		switch needsWorkers := diagnose.NeedsWorkers(name); {
		case needsWorkers && !bootstrapped:
			return
		case needsWorkers && !hasWorkers:
			finding = diagnose.OperatorNeedsNodes
		case !o.installed():
			finding = diagnose.OperatorInstalling
		case o.upgrading():
			finding = diagnose.OperatorSettling // Operators are degraded for minutes while a node drains and reboots.
		}
		f := fact(finding, name, "%s %s: %s=%s: %s", kind, name, condition.Type, condition.Status, condition.Message)
		facts = append(facts, c.since(f, condition.LastTransitionTime.Time, o.bootstrapEnd(), joined, started), fact(diagnose.Message, "", "%s: %s", name, condition.Message))
	}
	for _, operator := range o.Operators {
		if operator.Metadata.Name != kube.InsightsOperator {
			judge("ClusterOperator", operator)
		}
	}
	for _, pool := range o.Pools {
		judge("MachineConfigPool", pool)
	}
	return facts
}

func podMessages(pods []pod) (facts []diagnose.Fact) {
	for _, p := range pods {
		for _, container := range slices.Concat(p.Status.InitContainers, p.Status.Containers) {
			say := func(reason, message string) {
				facts = append(facts, fact(diagnose.Message, "", "pod %s/%s, container %s: %s %s", p.Metadata.Namespace, p.Metadata.Name, container.Name, reason, message))
			}
			for _, end := range []*corev1.ContainerStateTerminated{container.State.Terminated, container.LastState.Terminated} {
				if end != nil && end.Reason == "OOMKilled" && (end.FinishedAt.IsZero() || time.Since(end.FinishedAt.Time) < recentKill) {
					say(end.Reason, "")
				}
			}
			if waiting := container.State.Waiting; waiting != nil && waiting.Message != "" {
				say(waiting.Reason, waiting.Message)
			}
		}
	}
	return facts
}

func warningMessages(warnings []event) (facts []diagnose.Fact) {
	for _, e := range warnings {
		if time.Since(e.Last.Time) < recentWarning || time.Since(e.Metadata.Created.Time) < recentWarning {
			facts = append(facts, fact(diagnose.Message, "", "event for %s/%s: %s: %s", e.Object.Namespace, e.Object.Name, e.Reason, e.Message))
		}
	}
	return facts
}
