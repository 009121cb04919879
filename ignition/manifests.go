package ignition

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/virtshift/virtshift/cluster"
)

const manifestsDir = "manifests"

// manifest is one of the user's files, with its path from the cluster directory.
type manifest struct {
	path string
	data []byte
}

// readManifests leaves out hidden files, which belong to editors and version control.
func readManifests(clusterDir string) ([]manifest, error) {
	var manifests []manifest
	files := os.DirFS(clusterDir)
	err := fs.WalkDir(files, manifestsDir, func(path string, entry fs.DirEntry, err error) error {
		if path == manifestsDir && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || entry.IsDir() || strings.Contains(path, "/.") {
			return err
		}
		data, err := fs.ReadFile(files, path)
		manifests = append(manifests, manifest{path, cluster.DecodeText(data)})
		return err
	})
	if err != nil {
		return nil, cluster.Invalidf("reading the manifests in %s: %w", clusterDir, err)
	}
	return manifests, nil
}
