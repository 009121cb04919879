package converge

import (
	"context"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// CatchUp brings the nodes that have been resumed to the present, also after a command that was killed before it could.
func CatchUp(ctx context.Context, c Cluster) error {
	state := c.Record.State()
	behind := slices.DeleteFunc(state.NodesToRun(), func(node cluster.Node) bool { return !state.Machines[node.Name].ClockBehind })
	if len(behind) == 0 {
		return nil
	}
	pause := c.Members.CatchUp(ctx, state, behind)
	return c.Record.Update(ctx, func(state *record.State) error {
		now := time.Now()
		// The clocks show no pause if a command that was killed has set them already, or if they could not be read.
		if !state.PausedSince.IsZero() {
			pause = max(pause, now.Sub(state.PausedSince))
		}
		state.Contents, state.PausedSince = state.AfterPause(now.Add(-pause), now, state.AssetsExpire), time.Time{}
		for _, node := range behind {
			entry := state.Machines[node.Name]
			entry.ClockBehind = false
			state.Machines[node.Name] = entry
		}
		return nil
	})
}

// RecordCertificates notes when the running nodes' certificates expire, since stopped ones cannot be asked.
func RecordCertificates(ctx context.Context, c Cluster) error {
	expiry := c.Members.CertificatesExpire(ctx, c.Record.State())
	if expiry.IsZero() {
		return nil
	}
	return c.Record.Update(ctx, func(state *record.State) error {
		state.CertificatesExpire = expiry
		return nil
	})
}
