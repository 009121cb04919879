package watch

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// leaseDuration is how long a kubelet's Lease vouches for it. It is renewed every 10 s.
const leaseDuration = 40 * time.Second

// maxClockLag is more than a clock drifts, so a live node that is further behind has been paused.
const maxClockLag = 5 * time.Minute

// nodeJudge believes a Node's Ready only while its kubelet shows signs of life:
// the condition is stored, so it outlasts a stop and comes back with a snapshot.
type nodeJudge struct {
	hostname  string
	poweredOn time.Time
	resumed   bool
	leases    func() ([]coordinationv1.Lease, error)
	// askKubelet takes the way that `oc logs` does, which needs the kubelet's serving certificate.
	askKubelet func() error
	// clockBehind is API.ClockBehind.
	clockBehind func(since time.Time)

	heartbeat, renewal change
	answered           bool
	// ready is the last verdict.
	ready bool
}

// change notices that a timestamp has moved, which shows life whatever the node's clock says.
type change struct {
	first *time.Time
}

func (c *change) seen(stamp time.Time) bool {
	if c.first == nil {
		c.first = &stamp
	}
	return !stamp.Equal(*c.first)
}

func (j *nodeJudge) restarted() bool { return j.resumed || !j.poweredOn.IsZero() }

func (j *nodeJudge) judge(nodes []corev1.Node) (bool, string) {
	complaint := j.complain(nodes)
	if j.ready = complaint == ""; j.ready {
		return true, "Ready"
	}
	return false, complaint
}

func (j *nodeJudge) complain(nodes []corev1.Node) string {
	var node corev1.Node
	var ready corev1.NodeCondition
	if i := slices.IndexFunc(nodes, func(n corev1.Node) bool { return n.Name == j.hostname }); i >= 0 {
		node = nodes[i]
	}
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); i >= 0 {
		ready = node.Status.Conditions[i]
	}
	heartbeat := ready.LastHeartbeatTime.Time
	// A kubelet posts its status when it starts, and after that only every five minutes.
	reported := j.heartbeat.seen(heartbeat) || !heartbeat.Before(j.poweredOn)
	silent := j.silence(heartbeat)
	switch {
	case node.Name == "":
		return "has not joined yet"
	case ready.Status == "":
		return "has joined, and is not Ready yet"
	case ready.Status != corev1.ConditionTrue:
		return explain("not Ready", ready.Message)
	case !reported:
		return "has not reported since it was started"
	case silent != "":
		return silent
	}
	if j.restarted() && !j.answered {
		if err := j.askKubelet(); err != nil {
			return explain("is Ready, but the API cannot reach its kubelet yet", Describe(err))
		}
		j.answered = true
	}
	return ""
}

// silence says why the kubelet is not known to be alive, or is empty.
func (j *nodeJudge) silence(heartbeat time.Time) string {
	var renewed time.Time
	leases, err := j.leases()
	switch i := slices.IndexFunc(leases, func(l coordinationv1.Lease) bool { return l.Name == j.hostname }); {
	case apierrors.IsNotFound(err):
		renewed = heartbeat // 4.1 has no Leases, and posts its status every 10 s.
	case err != nil:
		return Describe(err)
	case i >= 0 && leases[i].Spec.RenewTime != nil:
		renewed = leases[i].Spec.RenewTime.Time
	}
	alive := j.renewal.seen(renewed)
	switch {
	case alive && j.clockBehind != nil && !renewed.IsZero() && time.Since(renewed) > maxClockLag:
		j.clockBehind(renewed)
		return "has a clock that is behind"
	case alive:
		return ""
	case j.restarted():
		return "has not renewed its Lease since it was started"
	case time.Since(renewed).Abs() > leaseDuration:
		return "has not renewed its Lease lately"
	}
	return ""
}

func (a API) askKubelet(ctx context.Context, hostname string) error {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return a.Client.KubeletHealth(ctx, hostname)
}
