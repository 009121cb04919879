//go:build integration

package e2e

import (
	"testing"

	"github.com/virtshift/virtshift/fixtures/sandbox"
)

func TestAKilledImportRunsAgainWithOtherOptions(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	h.must(upArgs(h.tinyDir("demo", 1, 0))...)
	file, dir := h.exportAndRemove("--with-pull-secret"), h.writeDir(map[string]string{"notes.txt": "mine"})
	secret := h.writeDir(map[string]string{"secret": `{"auths": {"mine.example": {"auth": "eDp5"}}}`}) + "/secret"

	h.killAt(nth(2, procVolumeUpload), "import", file, "--dir", dir)
	h.must("import", file, "--dir", dir, "--pull-secret", secret)
	h.expectRunning("demo-bootstrap demo-master-0")
	h.Sh(t, "cd "+dir+" && grep -q mine.example install-config.yaml && test -e notes.txt && test ! -e .virtshift-import")
}
