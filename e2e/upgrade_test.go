//go:build integration

package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/virtshift/virtshift/fixtures/artifact"
	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/preflight"
)

// released returns the same host with the last release in place of the program under test.
func (h testHost) released() *testHost {
	var err error
	h.program, err = artifact.ReleasedProgram()
	h.check(err)
	return &h
}

func TestWhatTheLastReleaseStoredStillOpens(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	old, dir := h.released(), h.haltingLabDir(1)
	h.Sh(t, "echo net.ipv4.ip_forward=0 >/etc/sysctl.d/99-hard.conf; sysctl -w net.ipv4.ip_forward=0")
	files := h.checksums(dir)
	old.preflight(dir, "--only", "forwarding", "--fix", "--yes").gives(preflight.Pass, "forwarding")
	old.must(upArgs(dir)...)
	old.must("snapshot", "save", "old", "--dir", dir)
	bundle := old.gather(dir)

	const everything = "list; net-dumpxml demo; net-dumpxml --inactive demo; vol-list demo; vol-list virtshift-images"
	before, credentials := h.virsh(everything), h.checksums(dir+"/assets/auth")
	h.must(upArgs(dir)...)
	// Today's up adds the digest of the files that it has applied.
	after := regexp.MustCompile(`,"configDigest":"\w+"`).ReplaceAllString(h.virsh(everything), "")
	h.expectEqual("libvirt after up", after, before)
	h.expectEqual("the credentials", h.checksums(dir+"/assets/auth"), credentials)
	h.must("diagnose", bundle)
	h.must("scale", "--workers", "2", "--dir", dir)
	h.must("snapshot", "restore", "old", "--dir", dir, "--yes")
	h.expectWhole(dir)

	t.Log("undo leaves forwarding on for the cluster that runs")
	h.must("preflight", "--undo", "--yes")
	h.expectEqual("forwarding", h.Sh(t, "test ! -e /etc/sysctl.d/zz-virtshift.conf; cat /proc/sys/net/ipv4/ip_forward"), "1")
	h.must(downArgs(dir)...)
	h.expectNothingLeft()
	h.expectEqual("the user's files", h.checksums(dir), files)

	t.Log("the release reads a plain cluster of today's, on the image that it cached")
	h.Sh(t, "rm /etc/sysctl.d/99-hard.conf")
	h.must(upArgs(dir)...)
	if images := h.images(); len(images) != 1 {
		t.Errorf("the images are %+v", images)
	}
	old.must("status", "--dir", dir).expect(0, "running")
	old.must("stop", "--dir", dir, "--timeout", "0")
	old.must(upArgs(dir)...)
	h.expectWhole(dir)
}

func TestAssetsOfTheLastReleaseAreKeptOnAnotherHost(t *testing.T) {
	t.Parallel()
	first := newHost(t, sandbox.Options{}).released()
	dir := first.haltingLabDir(0)
	first.must(upArgs(dir)...)
	credentials := first.checksums(dir + "/assets")

	h := newHost(t, sandbox.Options{})
	h.serveLab()
	h.must(upArgs(dir)...).expect(0, "name no cluster")
	h.must(downArgs(dir)...)
	kept, _ := filepath.Glob(dir + "/assets-*")
	if len(kept) != 1 {
		t.Fatalf("the assets were set aside in %v", kept)
	}
	h.expectEqual("the first cluster's assets", h.checksums(kept[0]), credentials)
}
