package health

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/internal/guest/nodecerts"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

const (
	day = 24 * time.Hour
	// assetsLifetime is that of the installer's short-lived certificates.
	assetsLifetime = day
	// renewedLifetime is that of kubelet certificates after the first rotation.
	renewedLifetime = 30 * day
	// signerLifetime is that of kube-apiserver-to-kubelet-signer, past which a stopped cluster does not recover.
	signerLifetime = 365 * day
)

// Renewal is what a command does about expired certificates. It continues a sentence.
const Renewal = "first has them renewed, which can take 45 minutes"

// Date writes an expiry for people.
func Date(t time.Time) string { return t.Local().Format("2006-01-02 15:04 MST") }

// Expiry is when a cluster's first certificates expire, as far as its record knows. It is zero for plain machines.
func Expiry(state *record.State) time.Time {
	return cmp.Or(state.CertificatesExpire, state.AssetsExpire)
}

// CurrentExpiry is Expiry, but asks the nodes once that has passed: a cluster that runs renews its certificates by itself.
func (r Report) CurrentExpiry(ctx context.Context, h host.Host, state *record.State) time.Time {
	expiry := Expiry(state)
	if r.Overall != Running || expiry.IsZero() || time.Now().Before(expiry) {
		return expiry
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	current, _ := nodecerts.Cluster{Host: h, Plan: state.Plan}.Expiry(ctx, false)
	return cmp.Or(current, expiry)
}

// SnapshotExpiry is Expiry for a snapshot. Where the nodes were not asked, it is an estimate.
func SnapshotExpiry(state *record.State, snapshot record.Snapshot) time.Time {
	switch {
	case !snapshot.CertificatesExpire.IsZero():
		return snapshot.CertificatesExpire
	case state.AssetsExpire.IsZero() || snapshot.Created.Before(state.AssetsExpire):
		return state.AssetsExpire
	}
	return snapshot.Created.Add(renewedLifetime / 2) // They were somewhere in their life at the time.
}

// installTime is when the installer made a cluster's signers. After an import, or with ready assets, that is before the record was made.
func installTime(state *record.State) time.Time {
	issued := state.AssetsExpire.Add(-assetsLifetime)
	if state.AssetsExpire.IsZero() || issued.After(state.Created) {
		return state.Created
	}
	return issued
}

// certificateWarnings says where certificates, which age whether nodes run or not, make a start or a restore slow or risky.
func certificateWarnings(state *record.State, expiry, now time.Time) (warnings []string) {
	if expiry.IsZero() {
		return nil
	}
	if now.After(expiry) && state.Bootstrapped() {
		warnings = append(warnings, fmt.Sprintf("certificates expired at %s; `virtshift start` %s", Date(expiry), Renewal))
	}
	if signerExpiry := installTime(state).Add(signerLifetime); now.After(signerExpiry.Add(-renewedLifetime)) {
		warnings = append(warnings, fmt.Sprintf("the install's one-year signer certificates expire at %s; a cluster that is stopped across that time may not start again", Date(signerExpiry)))
	}
	for _, snapshot := range state.Snapshots {
		if expiry := SnapshotExpiry(state, snapshot); now.After(expiry) {
			warnings = append(warnings, fmt.Sprintf("the certificates in snapshot %s expired at %s; a restore %s", snapshot.Name, Date(expiry), Renewal))
		}
	}
	return warnings
}
