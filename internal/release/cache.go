package release

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/virtshift/virtshift/internal/base/download"
	"github.com/virtshift/virtshift/internal/base/selector"
)

// descriptionFile is written before the programs, each of which appears whole or not at all.
const descriptionFile = "release.json"

// DefaultDir is in the user's cache.
func DefaultDir() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "virtshift", "releases"), err
}

func shortHash(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

// folder tells platforms apart, since a home directory may be shared.
func (s Store) folder(r Release) string {
	return filepath.Join(s.Dir, r.Version+"-"+shortHash(fmt.Sprint(r.Image, r.From != "", thisPlatform)+r.Architecture))
}

// Installer is where the release's installer is, once it has been fetched.
func (s Store) Installer(r Release) string { return filepath.Join(s.folder(r), s.installer().file) }

// OC is where its oc is, with kubectl beside it.
func (s Store) OC(r Release) string { return filepath.Join(s.folder(r), oc.file) }

// Has reports whether a release has been fetched.
func (s Store) Has(r Release) bool { return exists(s.Installer(r)) && exists(s.OC(r)) }

// exists reports whether a program is in the cache. An empty file, such as a full disk leaves, is no program.
func exists(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// Entry is a release in the cache, of which an interrupted command may have fetched only part.
type Entry struct {
	Release
	Bytes int64
}

// List gives the newest first.
func (s Store) List() (entries []Entry) {
	folders, _ := os.ReadDir(s.Dir)
	for _, folder := range folders {
		var entry Entry
		dir := filepath.Join(s.Dir, folder.Name())
		text, _ := os.ReadFile(filepath.Join(dir, descriptionFile))
		if json.Unmarshal(text, &entry.Release) != nil || s.folder(entry.Release) != dir {
			continue
		}
		files, _ := os.ReadDir(dir)
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				entry.Bytes += info.Size()
			}
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return selector.Compare(b.Version, a.Version) })
	return entries
}

// lock is beside the folder, so that removing that does not part those who wait for it.
func (s Store) lock(r Release) *flock.Flock { return flock.New(s.folder(r) + ".lock") }

// RemovePartialDownloads deletes what interrupted fetches have downloaded, unless a command is resuming them.
func RemovePartialDownloads() { download.RemovePartial(downloadPrefix) }

// Remove leaves a release that another command is fetching.
func (s Store) Remove(r Release) (removed bool, err error) {
	lock := s.lock(r)
	if locked, err := lock.TryLock(); !locked {
		return false, err
	}
	return true, errors.Join(removeFetched(s.folder(r)), lock.Unlock())
}

// removeFetched deletes what Fetch makes. The folder is on the user's PATH, so it may also hold programs of the user's, and then stays.
func removeFetched(folder string) (failures error) {
	names := []string{"kubectl"}
	for _, t := range []tool{installer, fipsInstaller, oc} {
		names = append(names, t.file, t.file+".part")
	}
	for _, name := range append(names, descriptionFile) {
		if err := os.Remove(filepath.Join(folder, name)); !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	_ = os.Remove(folder) // This fails unless the folder is empty.
	return failures
}
