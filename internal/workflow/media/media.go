// Package media provides what nodes are installed from: the base image and the Ignition files.
package media

import (
	"context"
	"errors"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/guest/proxy"
	"github.com/virtshift/virtshift/internal/libvirt/image"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/caching"
	"github.com/virtshift/virtshift/internal/workflow/hostservice"
	"github.com/virtshift/virtshift/internal/workflow/project"
)

// Installed is the media of a cluster whose nodes have booted, for commands other than up.
type Installed struct {
	Record *record.Writer
	Files  *project.Files
	Events cluster.Sink
}

// EnsureImage implements converge.Media. The nodes' disks stand on it already.
func (Installed) EnsureImage(context.Context) error { return nil }

// EnsureAssets implements converge.Media. They are never made again.
func (Installed) EnsureAssets(context.Context) error { return nil }

// RemoveFiles implements converge.Media. Deleting the proxy's copy of the kubeconfig ends the proxy.
// A file that cannot be deleted, such as another user's, is only a warning: it must not keep the cluster's network and subnet.
func (m Installed) RemoveFiles(context.Context) error {
	state := m.Record.State()
	err := proxy.StateOf(state.UUID.String()).Remove()
	if m.Files.GeneratedAssets(state) != "" {
		err = errors.Join(err, ignition.RemoveGenerated(m.Files.Dir))
	}
	if err := errors.Join(err, project.ForgetName(m.Files.Dir, state.Plan.Name)); err != nil {
		m.Events.Progressf(cluster.StepWarning, "down", "", "some of the cluster's files are left for their owner to delete: %v", err)
	}
	return nil
}

// FromProject is the media that a cluster directory describes.
type FromProject struct {
	Installed
	Project *project.Project
	Images  image.Store
	Service hostservice.Service
}

// EnsureImage implements converge.Media.
func (m FromProject) EnsureImage(ctx context.Context) error {
	if state := m.Record.State(); state.BaseImage != "" && state.Booted() {
		return nil
	}
	source, err := m.Project.Image(ctx, m.Events)
	if err != nil {
		return err
	}
	m.Images.Claim = func(base image.Base) error {
		return m.Record.Update(ctx, func(state *record.State) error {
			state.BaseImage, state.BaseImageBytes = base.Path, base.VirtualBytes
			return nil
		})
	}
	_, err = m.Images.Ensure(ctx, source)
	return err
}

// EnsureAssets implements converge.Media.
func (m FromProject) EnsureAssets(ctx context.Context) error {
	p, state := m.Project, m.Record.State()
	if !state.Bootstrapped() {
		findCache := func(image string) *cluster.Cache { return caching.Join(ctx, m.Service, m.Record, p.Spec, image) }
		if err := p.EnsureAssets(ctx, state.Plan, state.Booted(), findCache, m.Events); err != nil {
			return err
		}
		*m.Files = project.Files{Dir: p.Dir, Assets: p.Assets}
	}
	if !p.UserAssets && m.Files.Assets != nil {
		if err := project.MarkAssets(p.Dir, state, p.Spec.URI); err != nil && !state.Booted() {
			return err // A cluster that runs does without the mark, as in a directory that cannot be written.
		}
	}
	if state.Booted() {
		return nil
	}
	return m.Record.Update(ctx, func(state *record.State) error {
		state.Assets, state.AssetsExpire = p.Assets.Fingerprint(), p.Assets.Validity().NotAfter
		m.followRouters(state)
		return nil
	})
}

// followRouters points *.apps where the assets put the routers. The release and
// the user's manifests both have a say in that, and the plan is older than the assets.
func (m FromProject) followRouters(state *record.State) {
	plan, planned := state.Plan, state.Plan.RouterNodes()
	plan.RoutersOnWorkers = len(plan.NodesOf(cluster.RoleMaster)) == 1 && m.Project.Assets.RoutersOnWorkers()
	if schedulable, known := m.Project.Assets.MastersSchedulable(); known {
		plan.MastersSchedulable = schedulable
	}
	state.Plan = plan.WithNodes(plan.Nodes)
	if !slices.Equal(plan.RouterNodes(), planned) && plan.OwnsWildcard() && !plan.LoadBalancer {
		m.Events.Progressf(cluster.StepNote, "network", "", "the installer's manifests put the routers on %s, so *.apps leads there", record.NodeNames(plan.RouterNodes()))
	}
}
