package readiness

import (
	"context"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/redact"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/guest/watch"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// versionTimeout keeps commands that only look quick while the API does not answer.
const versionTimeout = 2 * time.Second

// Versions says which release a cluster runs. An upgrade changes that with no command of ours.
type Versions struct {
	// Running is the release that was last applied completely. It is zero if the cluster has never reported one.
	Running record.Release
	// UpgradingTo names the release of an upgrade that is not complete, or is empty.
	UpgradingTo string
}

// CurrentVersions asks the cluster. If the cluster is stopped or does not answer at once, the record's last answer stands.
func CurrentVersions(ctx context.Context, c *target.Cluster) Versions {
	var version kube.ClusterVersion
	askBriefly(ctx, c, func(ctx context.Context, api watch.API) { version = api.Version(ctx) })
	return Versions{Running: runningRelease(version, c.State.Running), UpgradingTo: redact.StripControl(version.UpgradingTo().String())}
}

// RecordVersion stores the running release. Call it before the nodes stop or are copied, after which they cannot be asked.
func RecordVersion(ctx context.Context, l *target.Locked) error {
	known := l.Record.State()
	running, consoleURL := known.Running, known.ConsoleURL
	askBriefly(ctx, l.View(), func(ctx context.Context, api watch.API) {
		running = runningRelease(api.Version(ctx), known.Running)
		// A record with a version and no console URL is taken for a cluster that has no console.
		if known.Running.Version == "" && running.Version != "" {
			consoleURL = api.ConsoleURL(ctx)
		}
	})
	if running == known.Running {
		return nil
	}
	return l.Record.Update(ctx, func(state *record.State) error {
		state.Running, state.ConsoleURL = running, consoleURL
		return nil
	})
}

// askBriefly calls ask, unless it is clear that the API cannot answer.
func askBriefly(ctx context.Context, c *target.Cluster, ask func(context.Context, watch.API)) {
	state := c.State
	if !state.Bootstrapped() || state.Removing || state.Restoring != "" || c.Files.NeedKubeconfig() != nil {
		return
	}
	masters, err := machine.Statuses(ctx, c.Libvirt, state, state.Plan.NodesOf(cluster.RoleMaster))
	if err != nil || !slices.ContainsFunc(masters, isRunning) {
		return
	}
	api, err := API(c, state, nil)
	if err != nil {
		return
	}
	defer api.Client.Close()
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	ask(ctx, api)
}

func isRunning(node machine.Status) bool { return node.State == hypervisor.StateRunning }

// runningRelease is the release that a ClusterVersion reports as complete, or else the one that was known before.
func runningRelease(version kube.ClusterVersion, known record.Release) record.Release {
	running := version.Running()
	if running.Version == "" {
		return known
	}
	return record.Release{Version: redact.StripControl(running.Version), Image: redact.StripControl(running.Image)}
}
