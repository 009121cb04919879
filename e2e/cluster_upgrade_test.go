//go:build integration && long

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
)

// upgradeLab is a lab cluster whose registry has a second release.
type upgradeLab struct {
	labCluster
	secondImage string
}

// TestAClusterIsUpgradedAndRestored runs the manual's page on upgrades, and then upgrades again with no command watching.
func TestAClusterIsUpgradedAndRestored(t *testing.T) {
	h := newHost(t, sandbox.Options{})
	c := labCluster{h, h.labDir("demo", 1, 1)}
	h.writeFile(c.dir+"/virtshift.yaml",
		lab.Settings("2GiB", "512MiB")+"cache: true\nrelease: "+firstRelease+"\nreleaseMirror: "+lab.Mirror+"\n")
	second, err := h.serveLab().Publish(secondRelease, "stable-4.19")
	h.check(err)
	c.mustBeReady("up")
	c.expectVersion(firstRelease, "")
	for _, step := range []struct {
		name string
		run  func(upgradeLab)
	}{
		{"save", func(c upgradeLab) { c.runBlock(0) }},
		{"a release that does not exist is rejected", upgradeLab.askForAMissingRelease},
		{"wait returns when both nodes have rebooted", upgradeLab.upgradeAndWait},
		{"a new worker runs the second release", upgradeLab.addAWorker},
		{"a restore goes back", upgradeLab.goBack},
		{"nobody waits for an upgrade from the cache", upgradeLab.upgradeUnwatched},
		{"a stopped cluster and its export know the version", upgradeLab.stopAndExport},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(upgradeLab{labCluster{h.in(t), c.dir}, second.Image}) })
	}
}

func (c upgradeLab) runBlock(index int) outcome {
	c.t.Helper()
	program, err := binary()
	c.check(err)
	blocks := c.blocksOf("upgrade.md")
	if len(blocks) != 4 {
		c.t.Fatalf("the page has %d blocks, and this test runs 4", len(blocks))
	}
	run := c.withEnv("DIR="+c.dir, "VIRTSHIFT="+program).sh(`cd "$DIR"; virtshift() { "$VIRTSHIFT" "$@"; }; ` + blocks[index]).expect(0)
	c.t.Log(run)
	return run
}

func (c upgradeLab) askForAMissingRelease() {
	missing := "registry.peer.test/ocp/release@sha256:" + strings.Repeat("0", 64)
	c.oc("adm", "upgrade", "--to-image", missing, "--allow-explicit-upgrade")
	waiting := c.start("wait", "--dir", c.dir, "-o", "json")
	waiting.awaitEvent(func(e cluster.Event) bool { return strings.Contains(e.Message, "Retrieving payload failed") })
	c.eventually("status to name the request", func() bool { return c.status().UpgradingTo == missing })
	c.oc("adm", "upgrade", "--clear")
	expectNoCause(waiting.wait().expect(0))
}

func (c upgradeLab) upgradeAndWait() {
	boots := c.bootIDs()
	upgrade := c.runBlock(1)
	if strings.Contains(upgrade.Stdout+upgrade.Stderr, "cause [") {
		c.t.Error("a healthy upgrade got a finding")
	}
	c.expectVersion(secondRelease, "")
	for i, boot := range c.bootIDs() {
		if boot == boots[i] {
			c.t.Errorf("node %d has not rebooted", i)
		}
	}
	versions := strings.Fields(c.oc("get", "clusteroperators", "-o", "jsonpath={.items[*].status.versions[0].version}"))
	c.expectEqual("the operators' versions", strings.Join(slices.Compact(versions), " "), secondRelease)
	c.runBlock(2).expect(0, secondRelease)
	c.expectOC(secondRelease)
}

func (c upgradeLab) addAWorker() {
	c.mustBeReady("scale", "--workers", "2")
	c.onNode("worker-1", `sudo grep -qF '"version":"`+secondRelease+`"' /etc/kubernetes/facts.json`)
}

func (c upgradeLab) goBack() {
	c.mustBeReady("snapshot", "save", "after-upgrade")
	c.must("snapshot", "list", "--dir", c.dir).expect(0, firstRelease, secondRelease)
	c.runBlock(3).expect(0, firstRelease)
	c.expectVersion(firstRelease, "")
	c.expectOC(firstRelease)
	c.expectEqual("pruned while a snapshot has the second release", c.pruneReleases(), "")
	c.must("snapshot", "delete", "after-upgrade", "--dir", c.dir)
	c.expectEqual("pruned after that snapshot is gone", c.pruneReleases(), secondRelease)
}

func (c upgradeLab) upgradeUnwatched() {
	before := c.serveLab().BlobBytes.Load()
	c.oc("adm", "upgrade", "--to-image", c.secondImage, "--allow-explicit-upgrade")
	c.eventually("status to show the second release", func() bool { return c.status().Version == secondRelease })
	if fetched := c.serveLab().BlobBytes.Load() - before; fetched > 0 {
		c.t.Errorf("the upgrade fetched %d bytes from the source", fetched)
	}
	c.expectOC(secondRelease)
	c.expectEqual("pruned while the second release runs", c.pruneReleases(), "")
}

func (c upgradeLab) stopAndExport() {
	c.must("stop", "--dir", c.dir, "--timeout", "0")
	c.expectVersion(secondRelease, "")
	parent := c.writeDir(nil)
	c.must("export", parent+"/demo.vsx", "--dir", c.dir, "--with-pull-secret")
	c.must(downArgs(c.dir)...)
	// The import is cut short before its API is up, so the version can come only from the export.
	imported := labCluster{c.testHost, parent + "/demo"}
	importing := c.start("import", parent+"/demo.vsx", "--dir", imported.dir, "-o", "json")
	importing.awaitStep("api", cluster.StepWorking)
	c.check(importing.Kill())
	importing.wait()
	imported.expectVersion(secondRelease, "")
}

func (c labCluster) bootIDs() []string {
	c.t.Helper()
	const read = "cat /proc/sys/kernel/random/boot_id"
	return []string{c.onNode("master-0", read), c.onNode("worker-0", read)}
}
