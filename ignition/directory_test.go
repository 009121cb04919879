package ignition

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestFilesThatTheUserAddsToOurAssetsStay(t *testing.T) {
	dir, installer := t.TempDir(), installerOf(t, "4.18.0")
	assets := generate(t, installer, dir).Dir
	theirs := []string{"auth/kubeconfig.bak", "img/logo.png", "notes.txt"}
	leftByKills := []string{"run-123/install-config.yaml", "auth/.kubeconfig456", "..virtshift.json789"}
	for _, name := range slices.Concat(theirs, leftByKills, []string{"auth/users/developer"}) {
		check(t, writePrivate(filepath.Join(assets, name), []byte("text")))
	}
	generate(t, installer, dir)
	check(t, RemoveGenerated(dir))

	var left []string
	check(t, filepath.WalkDir(assets, func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			left = append(left, path[len(assets)+1:])
		}
		return err
	}))
	if want := append([]string{stampFile}, theirs...); !slices.Equal(left, want) {
		t.Errorf("left %v, want %v", left, want)
	}
	generate(t, installer, dir)
}
