package access

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/release"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// addOC puts the oc of the running release first on the PATH, in place of any other release's.
// A cluster from the user's own installer is left to the user's own oc.
func addOC(ctx context.Context, environment Environment, c *target.Cluster, events cluster.Sink) {
	installed := project.Pinned(c.State)
	if installed.Version == "" {
		return
	}
	dir, _ := release.DefaultDir()
	oc := release.Store{Dir: dir}.OC(installed)
	if running := readiness.CurrentVersions(ctx, c).Running; running.Version != "" && running.Version != installed.Version {
		upgraded, err := fetchOC(ctx, c, running, events)
		if err != nil {
			events.Progressf(cluster.StepWarning, "env", "",
				"the cluster has been upgraded to %s, whose oc could not be fetched: %v", running.Version, err)
		} else {
			oc = upgraded
		}
	}
	if _, err := os.Stat(oc); err != nil {
		events.Progressf(cluster.StepWarning, "env", "",
			"this machine lacks the cluster's oc; `virtshift release fetch %s` gets it", installed.Exact())
		return
	}
	others := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(entry string) bool { return filepath.Dir(entry) == dir })
	environment.Variables["PATH"] = strings.Join(append([]string{filepath.Dir(oc)}, others...), string(filepath.ListSeparator))
}

// fetchOC uses the mirrors and the pull secret of the cluster's directory, if that can be read.
func fetchOC(ctx context.Context, c *target.Cluster, running record.Release, events cluster.Sink) (string, error) {
	spec := &cluster.Spec{Architecture: c.State.Plan.Architecture}
	if p, err := project.Inspect(c.Files.Dir, c.URI); err == nil {
		spec = p.Spec
	}
	store, err := project.Releases(spec, events)
	if err != nil {
		return "", err
	}
	// Whoever made the export decides what an imported cluster reports, and must not choose a program that runs here.
	if c.State.ImageVolume != "" {
		running.Image = ""
	}
	return store.FetchOC(ctx, running.Version, running.Image)
}
