package project

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/registry"
	"github.com/virtshift/virtshift/internal/base/selector"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/release"
)

// Releases is the user's cache of releases, reached with a spec's mirrors and logins.
func Releases(spec *cluster.Spec, events cluster.Sink) (release.Store, error) {
	dir, err := release.DefaultDir()
	if err != nil {
		return release.Store{}, fault.Invalid("there is no place for releases: %w", err).Remedy("set XDG_CACHE_HOME")
	}
	servers := release.PublicServers
	servers.Mirror = cmp.Or(string(spec.ReleaseMirror), os.Getenv("VIRTSHIFT_RELEASE_MIRROR"), servers.Mirror)
	// A public release needs no login, and preflight names a secret that is malformed.
	logins, _ := registry.ParsePullSecret(spec.PullSecret)
	client := registry.Client{Logins: logins, Mirrors: spec.Mirrors, Transport: registry.NewTransport(spec.TrustBundle), Architecture: spec.Architecture}
	return release.Store{Dir: dir, Servers: servers, Registry: client, FIPS: spec.FIPS, Events: events}, nil
}

// SetReleaseFlag takes the value of --release, which may be empty.
func (p *Project) SetReleaseFlag(text string) error {
	if text == "" {
		return nil
	}
	flagged := *p.Spec
	if err := flagged.SetRelease(text); err != nil {
		return cluster.Invalidf("--release: %w", err)
	}
	p.ReleaseFlag, p.Spec.Notes = flagged.Release, flagged.Notes
	return nil
}

// Pinned is the release of an existing cluster, or zero.
func Pinned(state *record.State) release.Release {
	return release.Release{Version: state.Release.Version, Image: state.Release.Image, From: state.Release.From}.For(state.Plan.Architecture)
}

// ReleaseConflict says how the flag, or an edit of the file, asks for another release than a cluster's. It is empty if neither does.
func (p *Project) ReleaseConflict(state *record.State) string {
	text := p.requestedRelease(state)
	wanted, err := selector.Parse(text)
	pinned := Pinned(state)
	switch {
	case err != nil && (state.Booted() || p.Spec.Release == state.Config.Release):
		return ""
	case pinned.Version == "" && state.Booted() && canCompare(state, wanted) && !wanted.Admits(state.Running.Version):
		return fmt.Sprintf("release: was %s, now %s", state.Running.Version, text)
	case pinned.Version == "" && state.Booted(), err == nil && pinned.Version != "" && pinned.Satisfies(wanted):
		return ""
	}
	return fmt.Sprintf("release: was %s, now %s", cmp.Or(pinned.Version, "the installer's"), cmp.Or(text, "the installer's"))
}

// requestedRelease is the release that the flag or an edit of the file asks of an existing cluster, or empty.
func (p *Project) requestedRelease(state *record.State) string {
	if p.Spec.Release == state.Config.Release {
		return p.ReleaseFlag
	}
	return cmp.Or(p.ReleaseFlag, p.Spec.Release)
}

// canCompare reports whether a selector can be checked against a cluster that the user's own installer made.
// Only the version of such a cluster is known, and only once the cluster has been ready.
func canCompare(state *record.State, wanted selector.Selector) bool {
	return state.Running.Version != "" && wanted.Image == ""
}

// warnOfIgnoredRelease speaks up where ReleaseConflict cannot tell whether the cluster has the requested release.
func (p *Project) warnOfIgnoredRelease(state *record.State, events cluster.Sink) {
	text := p.requestedRelease(state)
	if wanted, err := selector.Parse(text); err == nil && Pinned(state).Version == "" && !canCompare(state, wanted) {
		events.Progressf(cluster.StepWarning, "release", "", "%s is ignored, since the nodes have booted from the release of your own installer; "+
			"to install it, run `virtshift down` first", text)
	}
}

// PinRelease sets p.Release, to that of the cluster if it exists. It downloads no program.
func (p *Project) PinRelease(ctx context.Context, existing *record.State, events cluster.Sink) error {
	if existing != nil && p.ReleaseConflict(existing) == "" {
		p.warnOfIgnoredRelease(existing, events)
		p.Release = Pinned(existing)
		return nil
	}
	text := cmp.Or(p.ReleaseFlag, p.Spec.Release)
	if text == "" {
		return nil
	}
	wanted, err := selector.Parse(text)
	if err != nil {
		return cluster.Invalidf("%.80q %w", text, err)
	}
	store, err := Releases(p.Spec, events)
	if err == nil {
		p.Release, err = store.Resolve(ctx, wanted)
	}
	return err
}

// Installer is the user's, or else the release's, which it fetches if need be.
func (p *Project) Installer(ctx context.Context, events cluster.Sink) (*ignition.Installer, error) {
	path := p.Spec.Installer
	if p.Release.Version != "" {
		store, err := Releases(p.Spec, events)
		if err != nil {
			return nil, err
		}
		p.fetching.Lock()
		err = store.Fetch(ctx, p.Release)
		p.fetching.Unlock()
		if err != nil {
			return nil, err
		}
		path = store.Installer(p.Release)
	}
	installer, err := ignition.FindInstaller(ctx, path)
	if err != nil {
		return nil, err
	}
	return installer, installer.CheckArchitecture(p.Spec)
}
