package snapshot

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/health"
)

// HasMemory reports whether a snapshot was saved from running nodes, so that a restore boots nothing.
func HasMemory(snapshot record.Snapshot) bool {
	return slices.ContainsFunc(snapshot.Nodes, func(node record.SnapshotNode) bool { return node.Memory != "" })
}

// WhySlow says why a cluster restored from a snapshot at the given time must heal before it is ready. It is empty for a quick restore.
func WhySlow(state *record.State, snapshot record.Snapshot, now time.Time) string {
	if state.Stage != cluster.StageCluster {
		return ""
	}
	if expiry := health.SnapshotExpiry(state, snapshot); !expiry.IsZero() && now.After(expiry) {
		return fmt.Sprintf("its certificates expired at %s, and renewing them can take 45 minutes", health.Date(expiry))
	}
	if !HasMemory(snapshot) {
		return ""
	}
	if snapshot.Reached != cluster.StageCluster {
		return "the cluster was not known to be ready when it was saved"
	}
	if snapshot.AfterPause(snapshot.Created, now, state.AssetsExpire).Stale {
		age := humanize.RelTime(snapshot.Created, now, "ago", "from now")
		return fmt.Sprintf("it was saved %s, so pods with stale credentials must restart and the operators settle, which takes minutes", age)
	}
	return ""
}
