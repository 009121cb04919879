package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/release"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/scaffold"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// Release is one whose programs are in the user's cache.
type Release struct {
	Version string `json:"version"`
	Image   string `json:"image"`
	// Installer and OC are paths.
	Installer string `json:"installer"`
	OC        string `json:"oc"`
	Bytes     int64  `json:"bytes,omitempty"`
}

func releaseOf(store release.Store, entry release.Entry) Release {
	return Release{Version: entry.Version, Image: entry.Image, Installer: store.Installer(entry.Release), OC: store.OC(entry.Release), Bytes: entry.Bytes}
}

// ReleaseOptions name a release.
type ReleaseOptions struct {
	// Release is spelled as in virtshift.yaml. Empty means the directory's.
	Release string
	// PullSecretFile replaces the directory's pull secret, or the one that init would find.
	PullSecretFile string
}

// FetchRelease gets a release's installer and oc, unless they are cached. It needs no libvirt and no cluster directory.
func FetchRelease(ctx context.Context, options Options, wanted ReleaseOptions) (Release, error) {
	p, store, err := fetchRelease(ctx, options, wanted)
	if err != nil {
		return Release{}, err
	}
	return releaseOf(store, release.Entry{Release: p.Release}), nil
}

func fetchRelease(ctx context.Context, options Options, wanted ReleaseOptions) (p *project.Project, store release.Store, err error) {
	if p, err = project.Inspect(options.dir(), options.URI); err != nil {
		return nil, store, err
	}
	secret := string(p.Spec.PullSecret)
	if wanted.PullSecretFile != "" {
		secret, err = scaffold.ReadPullSecret(wanted.PullSecretFile)
	} else if secret == "" {
		secret, _ = scaffold.FindPullSecret(p.Dir)
	}
	p.Spec.PullSecret, p.ReleaseFlag = cluster.Secret(secret), wanted.Release
	if cmp.Or(wanted.Release, p.Spec.Release) == "" {
		return nil, store, fault.Invalid("no release is named").Remedy("give one, such as 4.20 or okd")
	}
	if err == nil {
		err = p.PinRelease(ctx, nil, options.Events)
	}
	if err == nil {
		store, err = project.Releases(p.Spec, options.Events)
	}
	if err == nil {
		err = store.Fetch(ctx, p.Release)
	}
	return p, store, err
}

// Releases lists those in the user's cache, the newest first.
func Releases(context.Context, Options) ([]Release, error) {
	store, err := project.Releases(new(cluster.Spec), nil)
	releases := []Release{}
	for _, entry := range store.List() {
		if store.FIPS = false; !store.Has(entry.Release) {
			store.FIPS = true
		}
		if store.Has(entry.Release) {
			releases = append(releases, releaseOf(store, entry))
		}
	}
	return releases, err
}

// PruneReleases removes the releases that no cluster of the host was installed with, runs, is upgrading to or has in a snapshot.
// confirm, if set, is asked first, and its error ends the call.
func PruneReleases(ctx context.Context, options Options, confirm func([]Release) error) (removed []Release, err error) {
	store, err := project.Releases(new(cluster.Spec), nil)
	if err != nil {
		return nil, err
	}
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	states, err := record.LoadAll(ctx, conn.Libvirt)
	if err != nil {
		return nil, err
	}
	versions := versionsInUse(ctx, conn, states)
	unused := slices.DeleteFunc(store.List(), func(entry release.Entry) bool {
		return slices.Contains(versions, entry.Version) ||
			slices.ContainsFunc(states, func(state *record.State) bool { return project.Pinned(state).Exact() == entry.Exact() })
	})
	described := make([]Release, len(unused))
	for i, entry := range unused {
		described[i] = releaseOf(store, entry)
	}
	if len(unused) > 0 && confirm != nil {
		if err := confirm(described); err != nil {
			return nil, err
		}
	}
	release.RemovePartialDownloads()
	removed = []Release{}
	for i, entry := range unused {
		gone, removeErr := store.Remove(entry.Release)
		if err = errors.Join(err, removeErr); gone {
			removed = append(removed, described[i])
		}
	}
	return removed, err
}

// versionsInUse lists the versions that upgrades have brought, whose oc a cluster needs now or after a restore.
func versionsInUse(ctx context.Context, conn *target.Connection, states []*record.State) []string {
	perCluster, _ := parallel.Map(states, func(state *record.State) ([]string, error) {
		current := readiness.CurrentVersions(ctx, &target.Cluster{Connection: conn, State: state, Files: project.FilesOf(state, state.Dir)})
		versions := []string{current.Running.Version, current.UpgradingTo}
		for _, snapshot := range state.Snapshots {
			versions = append(versions, snapshot.Running.Version)
		}
		return slices.DeleteFunc(versions, func(version string) bool { return version == state.Release.Version }), nil
	})
	return slices.Concat(perCluster...)
}
