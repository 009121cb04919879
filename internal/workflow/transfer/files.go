package transfer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/userfile"
	"github.com/virtshift/virtshift/internal/guest/addons"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/workflow/project"
)

// files are those of a cluster directory, by their paths in it.
type files map[string][]byte

const maxFilesBytes, maxFiles = 64 << 20, 10000

// carried matches all that an export holds of a directory, and so all that an import can write.
var carried = regexp.MustCompile(`^(install-config\.yaml|virtshift\.yaml|\.virtshift-name|metadata\.json|(bootstrap|master|worker)\.ign|(assets|auth|manifests|apply)(/[^/\x00-\x1f]+)+)$`)

func isCarried(name string) bool { return carried.MatchString(name) && fs.ValidPath(name) }

// collectFiles gathers the manifests of the add-on apply in apply/, from wherever they are.
func collectFiles(p *project.Project) (files, error) {
	collected, left := files{}, int64(maxFilesBytes)
	add := func(name, from string) (err error) {
		collected[name], err = userfile.Read(from, left)
		if left -= int64(len(collected[name])); left < 0 || len(collected) >= maxFiles {
			return fault.Invalid("with %s, the cluster's directory passes an export's limit of 64 MiB in %d files", from, maxFiles).Remedy("move what the cluster does not need out of it")
		}
		return err
	}
	err := fs.WalkDir(os.DirFS(p.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch top := path.Dir(name) == "."; {
		case err != nil || name == ".":
			return err
		case top && entry.Type() == fs.ModeSymlink && isCarried(name+"/file"):
			return fault.Invalid("%s is a link", filepath.Join(p.Dir, name)).Remedy("put the directory itself there")
		case top && entry.IsDir() && (name == "apply" || !isCarried(name+"/file")):
			return fs.SkipDir
		case entry.IsDir() || !isCarried(name) || isForeignAsset(p, name):
			return nil
		}
		return add(name, filepath.Join(p.Dir, name))
	})
	if err != nil {
		return nil, err
	}
	var apply []string
	for _, source := range p.Spec.Addons.Apply {
		manifests, err := addons.ManifestFiles(source)
		for _, from := range manifests {
			apply = append(apply, fmt.Sprintf("apply/%03d-%s", len(apply)+1, filepath.Base(from)))
			err = errors.Join(err, add(apply[len(apply)-1], from))
		}
		if err != nil {
			return nil, err
		}
	}
	if err := collected.removeLogins(); err != nil {
		return nil, err
	}
	collected[project.SettingsFile], err = cluster.PortableSettings(cluster.File{Data: collected[project.SettingsFile]}, apply)
	return collected, err
}

// isForeignAsset reports whether a file is in assets/ though virtshift did not put it there.
func isForeignAsset(p *project.Project, name string) bool {
	inside, found := strings.CutPrefix(name, "assets/")
	return found && (p.UserAssets || !ignition.IsGenerated(inside))
}

// removeLogins takes the tokens and contexts that `oc login` has added out of the kubeconfig.
func (f files) removeLogins() (err error) {
	for _, name := range []string{"auth/kubeconfig", "assets/auth/kubeconfig"} {
		if f[name] == nil {
			continue
		}
		if f[name], err = kube.WithoutLogins(f[name]); err != nil {
			return fmt.Errorf("removing the logins from %s: %w", name, err)
		}
	}
	return nil
}

func (f files) names() []string { return slices.Sorted(maps.Keys(f)) }

// assetsStamp marks an assets/ as made by virtshift, and so lets down delete the installer's files there.
const assetsStamp = "assets/.virtshift.json"

// unpacked has the steps that take back what an import has added to the file system, in the order of the additions.
type unpacked []func() error

// unpack replaces only what a killed import of the same cluster wrote, and writes nothing if any other file is in the way.
func (u *unpacked) unpack(dir, clusterName string, f files) error {
	if err := removeUnfinished(dir, clusterName); err != nil {
		return err
	}
	missing, err := f.missingIn(dir)
	if err != nil {
		return err
	}
	if err := u.mkdirAll(dir); err != nil {
		return err
	}
	if len(missing) == 0 {
		return nil
	}
	if err := writeReceipt(dir, clusterName, f, missing); err != nil {
		return fault.Invalid("%w", err).Remedy("name a directory that you can write with --dir")
	}
	*u = append(*u, func() error { return removeReceipt(dir) })
	for _, name := range missing {
		file := filepath.Join(dir, name)
		if err := u.mkdirAll(filepath.Dir(file)); err != nil {
			return err
		}
		undo := func() error { return os.Remove(file) }
		if _, err := os.Lstat(file); err == nil && name == assetsStamp {
			undo = func() error { return os.Truncate(file, 0) }
		}
		if err := writeUnpacked(file, f[name], name == assetsStamp); err != nil {
			return fault.Invalid("%w", err).Remedy("name a directory that you can write with --dir")
		}
		*u = append(*u, undo)
	}
	return nil
}

// writeUnpacked makes the stamp blank before anything else, even a temporary file,
// so that a kill leaves an assets/ that is known to be ours.
func writeUnpacked(file string, content []byte, isStamp bool) error {
	if isStamp {
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			return err
		}
	}
	return renameio.WriteFile(file, content, 0o600, renameio.WithTempDir(filepath.Dir(file)))
}

// missingIn lists the files to write, the stamp first. A file that is there with the same content is left from an earlier import.
func (f files) missingIn(dir string) (missing []string, err error) {
	const remedy = "name a new or empty directory with --dir"
	if assets, ours := ignition.GeneratedDir(dir); f[assetsStamp] != nil && !ours {
		if _, err := os.Lstat(assets); err == nil {
			return nil, fault.Invalid("%s was not made by virtshift, and is in the way of the imported cluster's", assets).Remedy(remedy)
		}
	}
	for _, name := range f.names() {
		file := filepath.Join(dir, name)
		present, readErr := userfile.Read(file, maxFilesBytes)
		_, statErr := os.Lstat(file)
		absent := errors.Is(statErr, fs.ErrNotExist)
		switch {
		case readErr == nil && bytes.Equal(present, f[name]):
		case name == assetsStamp && (absent || readErr == nil && len(present) == 0):
			missing = slices.Insert(missing, 0, name)
		case absent:
			missing = append(missing, name)
		default:
			return nil, fault.Invalid("%s is in the way of the imported cluster's", file).Remedy(remedy)
		}
	}
	return missing, nil
}

func (u *unpacked) mkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := u.mkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return fault.Invalid("%w", err).Remedy("name a directory that you can write with --dir")
	}
	*u = append(*u, func() error { return os.Remove(dir) })
	return nil
}

// remove passes over what is gone, and over a directory that somebody has put a file in.
func (u *unpacked) remove() {
	for _, undo := range slices.Backward(*u) {
		_ = undo()
	}
}
