package provision

import (
	"context"
	"fmt"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
)

const assetsStep = "ignition"

// ensureAssets leaves p.assets usable. Once a node has booted from them they
// are the cluster's identity, so they are never made again.
func (p *project) ensureAssets(ctx context.Context, plan cluster.Plan, booted bool, events cluster.Sink) error {
	if p.ready {
		return nil
	}
	var loadErr error
	// Until a node boots, another command may change them before this one takes the cluster's lock.
	if p.assets == nil || !booted {
		p.assets, loadErr = ignition.LoadGenerated(p.dir)
	}
	if booted {
		if loadErr != nil {
			return cluster.Invalidf("%w\nnodes have booted from those assets, so they cannot be made again; restore them, or run virtshift down and then virtshift up", loadErr)
		}
		return p.noteOutdatedAssets(plan, events)
	}

	installer, err := ignition.FindInstaller(ctx, p.spec.Installer)
	if err != nil {
		return err
	}
	if loadErr == nil {
		reason, err := p.assets.Outdated(p.spec, plan, installer, time.Now())
		if err != nil || reason == "" {
			return err
		}
		events.Progressf(cluster.StepNote, assetsStep, "", "the assets %s; no node has booted from them, so they are made again", reason)
	}
	events.Progressf(cluster.StepWorking, assetsStep, "", "running the installer of %s", installer.Release)
	if p.assets, err = installer.Generate(ctx, p.spec, plan, p.dir); err != nil {
		return err
	}
	if schedulable, known := p.assets.MastersSchedulable(); known && !schedulable && p.spec.Workers == 0 {
		return cluster.Invalidf("the cluster has 0 workers, and a file in %s/manifests makes the masters unschedulable; remove it, or set worker.count in %s", p.dir, settingsFile)
	}
	events.Progressf(cluster.StepDone, assetsStep, "", "made the assets of %s in %s", installer.Release, p.assets.Dir)
	return nil
}

func (p *project) noteOutdatedAssets(plan cluster.Plan, events cluster.Sink) error {
	reason, err := p.assets.Outdated(p.spec, plan, nil, time.Now())
	if reason != "" {
		events.Progressf(cluster.StepWarning, assetsStep, "", "the assets %s; nodes have booted from them, so they stay as they are. To install afresh, run virtshift down and then virtshift up", reason)
	}
	return err
}

// image is the boot image: the user's, or else the one that the installer names.
func (p *project) image(ctx context.Context) (cluster.Image, error) {
	if p.spec.Image.Source != "" {
		return p.spec.Image, nil
	}
	installer, err := ignition.FindInstaller(ctx, p.spec.Installer)
	if err != nil {
		return cluster.Image{}, fmt.Errorf("%s sets no image.source, so the installer must name the boot image: %w", settingsFile, err)
	}
	return installer.Image(ctx, p.spec)
}
