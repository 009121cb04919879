package provision

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
)

// inPlaceFile is what the installer writes in place of bootstrap.ign when told to bootstrap in place.
const inPlaceFile = "bootstrap-in-place-for-live-iso.ign"

func (p *project) loadReadyAssets() {
	p.ready = slices.ContainsFunc([]string{"bootstrap.ign", "master.ign", "worker.ign", inPlaceFile}, p.has)
	switch {
	case p.has(inPlaceFile) && !p.has("bootstrap.ign"):
		p.assetsErr = p.madeInPlace()
	case p.ready:
		p.assets, p.assetsErr = ignition.Load(p.dir)
	}
}

func (p *project) embeddedConfig() cluster.File {
	return cluster.File{Name: filepath.Join(p.dir, "bootstrap.ign") + " (its install-config)", Data: p.assets.InstallConfig()}
}

// adoptReadyAssets lets the assets overrule the spec in what they have fixed for good.
func (p *project) adoptReadyAssets() error {
	spec := p.spec
	spec.PullSecret = cmp.Or(p.assets.PullSecret(), spec.PullSecret)
	madeFrom := spec
	if config := p.embeddedConfig(); config.Data != nil {
		var err error
		if madeFrom, err = cluster.Parse(cluster.Input{InstallConfig: config}); err != nil {
			return err
		}
	}
	// With a bootstrap VM, such a cluster's etcd operator reports that member removed while it is in use.
	if madeFrom.BootstrapInPlace || p.assets.File("/usr/local/bin/install-to-disk.sh") != nil {
		return p.madeInPlace()
	}
	if madeFrom.Masters != spec.Masters {
		spec.Notes = append(spec.Notes, fmt.Sprintf("warning: the assets were made for %d masters, not %d, so the install is unlikely to finish; change the count, or make the assets again", madeFrom.Masters, spec.Masters))
	}
	spec.MastersSchedulable, spec.RoutersOnWorkers = madeFrom.MastersSchedulable, spec.Masters == 1 && p.assets.RoutersOnWorkers()
	if schedulable, known := p.assets.MastersSchedulable(); known {
		spec.MastersSchedulable = schedulable
	}
	if spec.Workers == 0 && !spec.MastersSchedulable {
		return cluster.Invalidf("the cluster has 0 workers, and the assets in %s make the masters unschedulable, so nothing could run the routers; set worker.count in %s, or make the assets again with mastersSchedulable: true", p.dir, settingsFile)
	}
	return nil
}

func (p *project) madeInPlace() error {
	return cluster.Invalidf("the assets in %s were made with bootstrapInPlace, which does not work with a bootstrap VM; remove it from %s, and run openshift-install create ignition-configs in a fresh directory", p.dir, installConfigFile)
}
