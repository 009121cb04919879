package transfer

import (
	"cmp"
	"context"
	"crypto/sha256"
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
	// PullSecret, if set, replaces the exporter's.
	PullSecret cluster.Secret
	// RegisterDomain lets libvirt route the cluster's domain in the host's resolver.
	RegisterDomain bool
}

// importID identifies an import of this file with these options.
func (f *File) importID(to Destination) string {
	options := fmt.Sprintf("%q %q %t", to.StoragePath, string(to.PullSecret), to.RegisterDomain)
	return fmt.Sprintf("%.16x", sha256.Sum256(slices.Concat(f.sums, []byte(options))))
}

// isUnfinishedImport reports whether the same command has made a cluster, and ended before the cluster was ready.
func (f *File) isUnfinishedImport(state *record.State, to Destination) bool {
	dir, err := project.ResolveDir(to.Dir)
	return err == nil && dir == state.Dir && state.Importing == f.importID(to)
}

// installChecks are about what only an install needs.
var installChecks = []string{"cache", "installer", "pull-secret", "release-image", "ssh-key", "ignition", "manifests", "upstream-dns"}

// undoTimeout bounds the removal of a cluster whose import has failed, which Ctrl-C does not cut short.
const undoTimeout = time.Minute

// Import leaves the cluster whole and stopped, or else leaves nothing. l is the lock of the cluster's name.
func (f *File) Import(ctx context.Context, l *target.Locked, to Destination) (err error) {
	if state := l.Record.State(); state != nil && !state.Removing {
		if f.isUnfinishedImport(state, to) {
			l.Events.Progressf(cluster.StepNote, "import", "", "an earlier run has imported the disks, so this run only starts the cluster")
			return recovery.Settle(ctx, l.Cluster, recovery.Run)
		}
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
	if err := f.createRecord(ctx, l, p, to); err != nil {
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
	f.noteDifferences(l)
	// The receipt goes first, so that no later import takes the files of a whole cluster for leftovers.
	if err := removeReceipt(to.Dir); err != nil {
		return err
	}
	return l.Record.Update(ctx, func(state *record.State) error {
		state.Removing = false
		return nil
	})
}

// noteDifferences says what the cluster had at its source and does not get here.
func (f *File) noteDifferences(l *target.Locked) {
	note := func(format string, args ...any) { l.Events.Progressf(cluster.StepNote, "import", "", format, args...) }
	if f.manifest.Cached {
		note("the nodes trust only the cache of the host that exported them, so here they pull from the source")
	}
	if f.manifest.ReleaseFrom != "" {
		note("the cluster's release is the image %.200q, from which no program is fetched here; use your own oc", f.manifest.ReleaseFrom)
	}
	if state := l.Record.State(); state.DomainUnregistered {
		note("the cluster's domain is %s, and this host's resolver is left as it is; `virtshift env` reaches the cluster all the same, "+
			"and `virtshift preflight --fix --only host-dns` routes the domain to it", state.Plan.Domain)
	}
}

// unpackProject names the host in virtshift.yaml, since install-config.yaml may name another.
func (f *File) unpackProject(added *unpacked, to Destination, uri string) (*project.Project, error) {
	storagePath, err := filepath.Abs(cmp.Or(to.StoragePath, cluster.DefaultStoragePath))
	if err != nil {
		return nil, err
	}
	settings, err := cluster.WithoutReleaseImage(cluster.File{Data: f.files[project.SettingsFile]})
	if err != nil {
		return nil, f.refused(err)
	}
	f.files[project.SettingsFile] = fmt.Appendf(settings, "uri: %q\nstoragePath: %q\n", uri, storagePath)
	if to.PullSecret != "" {
		if err := f.files.replacePullSecret(to.PullSecret); err != nil {
			return nil, f.refused(err)
		}
	}
	// Earlier releases exported the kubeconfig with its logins.
	if err := f.files.removeLogins(); err != nil {
		return nil, err
	}
	if err := added.unpack(to.Dir, f.Name(), f.files); err != nil {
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
func (f *File) createRecord(ctx context.Context, l *target.Locked, p *project.Project, to Destination) error {
	m, r := f.manifest, install.Request{Project: p, Stage: cluster.StageStarted, Skip: slices.Concat(installChecks, to.Skip)}
	plan, err := m.plan(p.Spec)
	if err != nil {
		return f.refused(err)
	}
	state := record.New(p.Spec, plan, p.Dir)
	state.Removing, state.Stage, state.InstalledWorkers = true, cluster.Stage(m.Stage), m.InstalledWorkers
	state.Importing, state.DomainUnregistered, state.Release = f.importID(to), !to.RegisterDomain, m.release()
	// Assets with no pull secret are not OpenShift's.
	state.PullSecretPending = p.Assets.PullSecret() != "" && (to.PullSecret != "" || m.PullSecretPending)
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
