//go:build integration && long

package e2e

import (
	"testing"

	"github.com/virtshift/virtshift/fixtures/stock"
)

func TestNodesJoinThroughTheBalancerWhilePort22623IsClosed(t *testing.T) {
	h, _ := newStockHost(t, stock.Options{})
	c := labCluster{h, h.labDir("demo", 1, 1)}
	h.addSettings(c.dir, withBalancer)
	h.must("preflight", "--dir", c.dir, "--fix", "--yes")
	c.installWithConfigPortClosed()
	c.mustBeReady("scale", "--workers", "2")
	h.expectEqual("the last worker", c.lastWorker(), "worker-1"+labDomain)
	c.expectConfigPortClosed(masterIP, "worker")
}
