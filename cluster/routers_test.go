package cluster_test

import (
	"strings"
	"testing"

	"github.com/virtshift/virtshift/cluster"
)

func wildcardHosts(plan cluster.Plan) string {
	return strings.ReplaceAll(strings.Join(values(plan, "A", "*.apps."+plan.Domain), " "), "192.168.130.", "")
}

func TestWildcardNamesTheNodesWhereRoutersWereSeen(t *testing.T) {
	for name, c := range map[string]struct{ settings, seen, want string }{
		"none seen":               {"", "", "51 52 53"},
		"two of three workers":    {"", "worker-2 worker-0", "51 53"},
		"moved to a master":       {"", "master-1", "12"},
		"only on an unknown node": {"", "worker-7", "51 52 53"},
		"with the balancer":       {"loadBalancer: true", "worker-0", "1"},
	} {
		plan := planOf(t, parse(t, minimal, "master: {count: 3}\nworker: {count: 3}\n"+c.settings))
		equal(t, name, wildcardHosts(plan.WithRoutersOn(strings.Fields(c.seen))), c.want)
	}
}

func TestSeenRoutersLeaveTheUsersWildcardAlone(t *testing.T) {
	spec := parse(t, minimal, "master: {count: 3}\nworker: {count: 3}")
	spec.DNSMasqOptions = []cluster.DNSMasqOption{{Name: "address", Value: "/apps.demo.example.test/10.0.0.1"}}
	plan := planOf(t, spec)
	equal(t, "follows the routers", plan.FollowsRouters(), false)
	equal(t, "records", plan.WithRoutersOn([]string{"worker-0"}).Records, plan.Records)
}

func TestScalingForgetsTheRoutersOfRemovedWorkers(t *testing.T) {
	spec := parse(t, minimal, "master: {count: 3}\nworker: {count: 4}")
	plan := planOf(t, spec).WithRoutersOn([]string{"worker-2", "worker-3"})
	for _, step := range []struct {
		workers int
		want    string
	}{{5, "53 54"}, {3, "53"}, {4, "53"}, {2, "51 52"}, {3, "51 52 53"}} {
		var err error
		if plan, err = plan.WithWorkers(step.workers, spec.Worker); err != nil {
			t.Fatal(err)
		}
		equal(t, "*.apps", wildcardHosts(plan), step.want)
	}
}
