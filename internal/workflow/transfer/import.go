package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/install"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// Destination is where a cluster is imported to.
type Destination struct {
	Dir string
	// StoragePath may be empty. Skip lists preflight checks to leave out.
	StoragePath string
	Skip        []string
}

// installChecks are about what only an install needs.
var installChecks = []string{"cache", "installer", "pull-secret", "release-image", "ssh-key", "ignition", "manifests", "upstream-dns"}

// undoTimeout bounds the removal of a cluster whose import has failed, which Ctrl-C does not cut short.
const undoTimeout = time.Minute

// Import leaves the cluster whole and stopped, or else leaves nothing. l is the lock of the cluster's name.
func (f *File) Import(ctx context.Context, l *target.Locked, to Destination) (err error) {
	if state := l.Record.State(); state != nil && !state.Removing {
		return fault.Invalid("this host has a cluster named %s already, and an imported cluster keeps its name", f.Name()).Remedy("run `virtshift down %s`, or import on another host", f.Name())
	} else if state != nil {
		if err := recovery.StartAfresh(ctx, l.Cluster); err != nil {
			return err
		}
	}
	var added unpacked
	defer func() {
		if err == nil {
			return
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		if l.Record.State() != nil {
			_, undoErr := converge.Destroy(ctx, l.Cluster)
			err = errors.Join(err, undoErr)
		}
		added.remove()
	}()
	p, err := f.unpackProject(&added, to, l.Conn.URI)
	if err != nil {
		return err
	}
	*l.Files = project.Files{Dir: p.Dir, Assets: p.Assets}
	if err := f.createRecord(ctx, l, install.Request{Project: p, Stage: cluster.StageStarted, Skip: slices.Concat(installChecks, to.Skip)}); err != nil {
		return err
	}
	if !p.UserAssets {
		if err := project.MarkAssets(p.Dir, l.Record.State(), l.Conn.URI); err != nil {
			return err
		}
	}
	if err := f.uploadVolumes(ctx, l); err != nil {
		return err
	}
	if err := f.fitFirmware(ctx, l); err != nil {
		return err
	}
	if f.manifest.Cached {
		l.Events.Progressf(cluster.StepNote, "import", "", "the nodes trust only the cache of the host that exported them, so here they pull from the source")
	}
	return l.Record.Update(ctx, func(state *record.State) error {
		state.Removing = false
		return nil
	})
}

// unpackProject names the host in virtshift.yaml, since install-config.yaml may name another.
func (f *File) unpackProject(added *unpacked, to Destination, uri string) (*project.Project, error) {
	storagePath, err := filepath.Abs(cmp.Or(to.StoragePath, cluster.DefaultStoragePath))
	if err != nil {
		return nil, err
	}
	f.files[project.SettingsFile] = fmt.Appendf(f.files[project.SettingsFile], "uri: %q\nstoragePath: %q\n", uri, storagePath)
	// Earlier releases exported the kubeconfig with its logins.
	if err := f.files.removeLogins(); err != nil {
		return nil, err
	}
	if err := added.unpack(to.Dir, f.files); err != nil {
		return nil, err
	}
	p, err := project.Load(to.Dir, "")
	if err != nil {
		return nil, err
	}
	if err = checkConfined(p); p.Spec.URI != uri || p.Spec.StoragePath != storagePath {
		err = fmt.Errorf("its %s names a host or a directory", project.SettingsFile)
	}
	if err != nil {
		return nil, f.refused(err)
	}
	return p, nil
}

func (f *File) refused(err error) error {
	return fault.Invalid("%s cannot be imported: %w", f.archive.source, err).Remedy("export the cluster again")
}

// createRecord marks the cluster as half removed, so that nothing builds on an import that is killed.
func (f *File) createRecord(ctx context.Context, l *target.Locked, r install.Request) error {
	p, m := r.Project, f.manifest
	plan, err := m.plan(p.Spec)
	if err != nil {
		return f.refused(err)
	}
	state := record.New(p.Spec, plan, p.Dir)
	state.Removing, state.Stage, state.InstalledWorkers = true, cluster.Stage(m.Stage), m.InstalledWorkers
	state.Release = record.Release{Version: m.Release, Image: m.ReleaseImage, From: m.ReleaseFrom}
	state.Running, state.ConsoleURL = record.Release{Version: m.RunningVersion, Image: m.RunningImage}, m.ConsoleURL
	state.Assets, state.AssetsExpire, state.CertificatesExpire = p.Assets.Fingerprint(), p.Assets.Validity().NotAfter, m.CertificatesExpire
	state.ImageVolume, state.Layers = imageRole, map[string]string{}
	state.BaseImage, state.BaseImageBytes = state.Path(state.ImageVolume), m.ImageCapacity
	state.AddVolume(state.ImageVolume)
	for i, node := range plan.Nodes {
		machine.ReserveParts(state, node, m.Nodes[i].Layers)
	}
	if _, err = hostcheck.BeforeUp(ctx, l, p, plan, r.Checks()); err == nil {
		err = converge.CheckNames(ctx, l.Libvirt, state, plan)
	}
	if err == nil {
		err = install.WhileSubnetIsFree(ctx, l, r, plan, func() error { return l.Record.Create(ctx, state, clusternet.Definition(plan)) })
	}
	if errors.Is(err, cluster.ErrPreflight) {
		return fault.New("%w", err).Remedy("an imported cluster keeps its name, its subnet %s and its sizes, so it is the host that must make room; "+
			"for what `virtshift preflight --fix` mends, add --skip with that check and run the fix in the new directory", plan.Network.CIDR)
	}
	return err
}
