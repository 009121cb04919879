package watch

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestALiveKubeletWithAnOldClockIsReported(t *testing.T) {
	for lag, wantReport := range map[time.Duration]bool{time.Minute: false, -time.Hour: false, 27 * time.Hour: true} {
		renewed, reported := time.Now().Add(-lag), false
		judge := nodeJudge{hostname: "worker-0", clockBehind: func(time.Time) { reported = true }}
		judge.leases = func() ([]coordinationv1.Lease, error) {
			lease := coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: renewed}}}
			lease.Name = judge.hostname
			return []coordinationv1.Lease{lease}, nil
		}
		judge.silence(time.Time{})
		if reported {
			t.Errorf("a Lease that is %s old and was never renewed is taken for an old clock", lag)
		}
		renewed = renewed.Add(10 * time.Second)
		if complaint := judge.silence(time.Time{}); reported != wantReport || (complaint != "") != wantReport {
			t.Errorf("with a lag of %s, reported is %t and the complaint is %q", lag, reported, complaint)
		}
	}
}
