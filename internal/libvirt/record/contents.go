package record

import (
	"time"

	"github.com/virtshift/virtshift/cluster"
)

// Contents describes what is inside the nodes' disks and memory. A save, a restore and
// a rollback copy it whole, so that it always describes the disks that the nodes have.
type Contents struct {
	// Running is the release that the cluster reported when it was last asked. It is zero if the cluster was never asked.
	Running Release
	// CertificatesExpire is the first expiry that was last seen on the nodes, if any was.
	CertificatesExpire time.Time
	// ConfigDigest is the digest of the directory's files that up last applied. It is empty if that is not known.
	ConfigDigest string
	// Paused is the total time for which the nodes' timers have stood still, since the nodes booted or were last healed.
	Paused time.Duration
	// Stale says that pauses have left pods with credentials that they will not renew in time. The next wait restarts those pods.
	Stale bool
	// PullSecretPending says that the cluster still has its exporter's pull secret. The next wait for the API gives it the directory's.
	PullSecretPending bool
	// ConfiguredWorkers is the count in the files that up last applied, from which a scale may differ.
	// It is set only in a copy from CopyContents, since a State has that count in its Config.
	ConfiguredWorkers *int
}

// CopyContents returns what a snapshot, or the way back from a restore, keeps of the cluster's contents.
func (r *State) CopyContents() Contents {
	contents := r.Contents
	contents.ConfiguredWorkers = new(r.Config.Workers)
	return contents
}

// SetContents takes a copy from CopyContents back, once the plan has the nodes of that copy.
func (r *State) SetContents(contents Contents) {
	// An earlier release kept no count. With this guess the next up adds the workers that are missing, and removes none.
	r.Config.Workers = min(r.Config.Workers, len(r.Plan.NodesOf(cluster.RoleWorker)))
	if contents.ConfiguredWorkers != nil {
		r.Config.Workers = *contents.ConfiguredWorkers
	}
	r.Contents, r.ConfiguredWorkers = contents, nil
}

const (
	// longPause is the life of a service account's login to the internal registry.
	longPause = time.Hour
	// longPauses is a little under the 2.4 hours that Multus leaves between renewing its certificate and the certificate's end.
	longPauses = 2 * time.Hour
	// pruneDelay is how long after a signer's end OpenShift's operators have surely begun to replace it.
	pruneDelay = 2 * time.Minute
)

// AfterPause returns the contents as they are once the nodes have been paused from one time to
// another. signersExpire is the end of the install's signers, at which the API servers restart.
func (c Contents) AfterPause(from, to, signersExpire time.Time) Contents {
	pause := max(to.Sub(from), 0)
	c.Paused += pause
	signersExpired := to.After(signersExpire) && from.Before(signersExpire.Add(pruneDelay))
	c.Stale = c.Stale || pause >= longPause || c.Paused >= longPauses || signersExpired
	return c
}
