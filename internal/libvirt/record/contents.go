package record

import "time"

// Contents describes what is inside the nodes' disks and memory. A save, a restore and
// a rollback copy it whole, so that it always describes the disks that the nodes have.
type Contents struct {
	// Running is the release that the cluster reported when it was last asked. It is zero if the cluster was never asked.
	Running Release
	// CertificatesExpire is the first expiry that was last seen on the nodes, if any was.
	CertificatesExpire time.Time
	// Paused is the total time for which the nodes' timers have stood still, since the nodes booted or were last healed.
	Paused time.Duration
	// Stale says that pauses have left pods with credentials that they will not renew in time. The next wait restarts those pods.
	Stale bool
}
