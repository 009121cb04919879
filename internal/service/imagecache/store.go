package imagecache

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"
)

// A key names a blob or a manifest by its digest in hex, or a signature by its tag.
// Repositories share nothing, so that access to one opens no other.
type key struct{ repository, name string }

const (
	unfinishedPrefix = ".part-"
	// maxSpare is left free, since guests pause when their disks' file system fills.
	maxSpare = 10 << 30
	// recheckAfter bounds how long a file that rots in silence can be served.
	recheckAfter = time.Hour
)

var errNoRoom = errors.New("the cache has no room for it")

// store keeps files in a folder for each repository. A file's modification time is that of its last use.
type store struct {
	dir   string
	limit int64

	mu sync.Mutex
	// reserved is the size of the files that are being written.
	reserved int64
	checked  map[key]check
	checking singleflight.Group
}

// A check vouches for a file for as long as nobody else has touched it.
type check struct{ at, modified time.Time }

func openStore(dir string, limit int64) (*store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), unfinishedPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return &store{dir: dir, limit: limit, checked: map[key]check{}}, err
}

func (s *store) path(k key) string { return filepath.Join(s.dir, url.PathEscape(k.repository), k.name) }

func (s *store) has(k key) bool {
	_, err := os.Stat(s.path(k))
	return err == nil
}

// open returns a file that matches its digest, and deletes one that does not.
func (s *store) open(k key) (*os.File, error) {
	if !s.use(k, false) {
		if _, err, _ := s.checking.Do(s.path(k), func() (any, error) { return nil, s.verify(k) }); err != nil {
			return nil, err
		}
	}
	return os.Open(s.path(k))
}

func (s *store) read(k key) ([]byte, error) {
	file, err := s.open(k)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxManifest))
}

func (s *store) verify(k key) error {
	file, err := os.Open(s.path(k))
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil || fmt.Sprintf("%x", hash.Sum(nil)) != k.name {
		return errors.Join(fmt.Errorf("%s is damaged", file.Name()), err, os.Remove(file.Name()))
	}
	s.use(k, true)
	return nil
}

// use marks a file as used now, if it has just been checked or is as it was then.
func (s *store) use(k key, justChecked bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	path, last := s.path(k), s.checked[k]
	if justChecked {
		last.at = time.Now()
	} else if info, err := os.Stat(path); err != nil || !info.ModTime().Equal(last.modified) || time.Since(last.at) > recheckAfter {
		return false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // At worst it is dropped too soon.
	if info, err := os.Stat(path); err == nil {
		s.checked[k] = check{last.at, info.ModTime()}
	}
	return true
}

type storedFile struct {
	key
	bytes int64
	used  time.Time
}

// files lists the least recently used first.
func (s *store) files() (files []storedFile, bytes int64) {
	folders, _ := os.ReadDir(s.dir)
	for _, folder := range folders {
		repository, _ := url.PathUnescape(folder.Name())
		entries, _ := os.ReadDir(filepath.Join(s.dir, folder.Name()))
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				files, bytes = append(files, storedFile{key{repository, entry.Name()}, info.Size(), info.ModTime()}), bytes+info.Size()
			}
		}
	}
	slices.SortFunc(files, func(a, b storedFile) int { return a.used.Compare(b.used) })
	return files, bytes
}

// remove needs the lock. A pull that has the file open goes on.
func (s *store) remove(file storedFile) bool {
	delete(s.checked, file.key)
	return os.Remove(s.path(file.key)) == nil
}

// room needs the lock. It lists the files, and says how many bytes they may take: the limit, or less on a disk that is nearly full.
func (s *store) room() (files []storedFile, stored, room int64, err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(s.dir, &disk); err != nil {
		return nil, 0, 0, err
	}
	block := uint64(disk.Bsize)
	spare := min(maxSpare, int64(disk.Blocks*block/20))
	files, stored = s.files()
	return files, stored, min(s.limit, stored+int64(disk.Bavail*block)-spare) - s.reserved, nil
}

// evict needs the lock. It removes files, from the first on, until some bytes are freed.
func (s *store) evict(files []storedFile, bytes int64) {
	for i := 0; bytes > 0 && i < len(files); i++ {
		if s.remove(files[i]) {
			bytes -= files[i].bytes
		}
	}
}

// create makes room for a file. The caller passes the same size to finish.
func (s *store) create(size int64) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	files, stored, room, err := s.room()
	if err != nil {
		return nil, err
	}
	if room < size {
		return nil, errNoRoom
	}
	s.evict(files, stored+size-room)
	file, err := os.CreateTemp(s.dir, unfinishedPrefix)
	if err == nil {
		s.reserved += size
	}
	return file, err
}

// finish keeps a file that was written without error, and deletes any other. It leaves the file open.
func (s *store) finish(k key, file *os.File, size int64, err error) error {
	if err == nil {
		err = os.MkdirAll(filepath.Dir(s.path(k)), 0o700)
	}
	// It is not synced, since whatever a power cut has done is found when it is next checked.
	if err == nil {
		err = os.Rename(file.Name(), s.path(k))
	}
	if err == nil {
		s.use(k, true)
	} else {
		_ = os.Remove(file.Name())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved -= size
	return err
}

// put is for what is small, and can be done without.
func (s *store) put(k key, content []byte) {
	if file, err := s.create(int64(len(content))); err == nil {
		_, err = file.Write(content)
		_ = s.finish(k, file, int64(len(content)), errors.Join(err, file.Close()))
	}
}
