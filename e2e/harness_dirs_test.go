package e2e

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/fixtures/tiny"
)

// writeDir writes files, by their relative paths, into a new directory that the host's user owns.
func (h *testHost) writeDir(files map[string]string) string {
	h.t.Helper()
	dir := sandbox.TempDir(h.t)
	for name, text := range files {
		h.writeFile(filepath.Join(dir, name), text)
	}
	if h.how.User != "" {
		h.Must(h.t, "chown", "-R", h.how.User+":", dir)
	}
	return dir
}

func (h *testHost) writeFile(path, text string) {
	h.t.Helper()
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(text), 0o644))
}

func (h *testHost) readFile(path string) string {
	h.t.Helper()
	text, err := os.ReadFile(path)
	h.check(err)
	return string(text)
}

func (h *testHost) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// tinyDir writes ready assets for guests that only halt: good for `up --wait-for started`.
func (h *testHost) tinyDir(name string, masters, workers int) string {
	h.t.Helper()
	image, sha, err := tiny.Image()
	h.check(err)
	return h.readyDir(name, masters, workers, `{"ignition": {"version": "3.2.0"}}`, lab.Settings("64MiB", "64MiB")+imageSetting(image, sha))
}

func (h *testHost) readyDir(name string, masters, workers int, ignition, settings string) string {
	h.t.Helper()
	return h.writeDir(map[string]string{
		"install-config.yaml": lab.InstallConfig(name, masters, workers),
		"virtshift.yaml":      settings,
		"bootstrap.ign":       ignition,
		"master.ign":          ignition,
		"worker.ign":          ignition,
	})
}

func imageSetting(path, sha string) string {
	return fmt.Sprintf("image: {source: %q, sha256: %q}\n", path, sha)
}
