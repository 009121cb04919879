package e2e

import (
	"testing"

	"github.com/virtshift/virtshift/fixtures/sandbox"
)

// BenchmarkRestore compares the two ways to a ready lab cluster, and times the commands that find it ready.
func BenchmarkRestore(b *testing.B) {
	h := newHost(b, sandbox.Options{PoolDir: sandbox.TempDir(b)})
	dir := h.labDir("demo", 1, 1)
	times := stopwatch{}
	times.time("up", func() { h.must("up", "--dir", dir) })
	for range 9 {
		times.time("up-again", func() { h.must("up", "--dir", dir) })
		times.time("status", func() { h.must("status", "--dir", dir) })
	}
	times.time("save", func() { h.must("snapshot", "save", "clean", "--dir", dir) })
	for range 5 {
		times.time("restore", func() { h.must("snapshot", "restore", "clean", "--dir", dir, "--yes") })
	}
	times.report(b, [2]string{"up", "restore"})
}
