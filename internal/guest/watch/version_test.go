package watch

import (
	"testing"
	"time"

	"github.com/virtshift/virtshift/internal/guest/kube"
)

func TestEachRequestForAnUpgradeGetsItsOwnGrace(t *testing.T) {
	timer := rejectionTimer{grace: 5 * time.Minute}
	for _, look := range []struct {
		minute     time.Duration
		generation int64
		invalid    string
		givesUp    bool
	}{
		{0, 2, "True", false},
		{4, 2, "True", false},
		{6, 3, "True", false}, // The user has asked again, with --force.
		{8, 3, "False", false},
		{12, 3, "False", false}, // The operator is trying again.
		{13, 3, "True", true},
	} {
		version := objects[kube.ClusterVersion](t, "version", "", longAgo, "Invalid="+look.invalid)[0]
		version.Generation, version.Spec.DesiredUpdate.Version, version.Status.Conditions[0].Message = look.generation, "4.19.0", "no"
		if err := timer.check(version, longAgo.Add(look.minute*time.Minute)); (err != nil) != look.givesUp {
			t.Errorf("at minute %d: %v", look.minute, err)
		}
	}
}
