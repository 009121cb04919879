package download

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/virtshift/virtshift/cluster"
)

// resumable keeps a download's bytes on disk until it ends, so that the next
// command carries on where an interrupted one stopped.
type resumable struct {
	*download
	part *partFile
	// kept is what an earlier command fetched.
	kept *io.SectionReader
	// broken is set when the disk fills, which need not stop the download.
	broken bool
}

func partsDir() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "virtshift", "downloads"), err
}

// Open asks for nothing until the stream is read.
func Open(ctx context.Context, src Source, events cluster.Sink) Stream {
	d := &download{ctx: ctx, src: src, events: events, offset: src.Offset}
	// Only a digest can show that old and new bytes belong together.
	dir, err := partsDir()
	if !src.Verified || src.Key == "" || err != nil || os.MkdirAll(dir, 0o700) != nil {
		return d
	}
	part, err := lockPart(filepath.Join(dir, src.Key+".part"))
	if err != nil {
		return d
	}
	d.offset, _ = part.Seek(0, io.SeekEnd)
	return &resumable{download: d, part: part, kept: io.NewSectionReader(part, 0, d.offset)}
}

// partFile is a partial download, locked until it is closed.
type partFile struct {
	*os.File
	lock *flock.Flock
}

func (p *partFile) Close() error { return errors.Join(p.File.Close(), p.lock.Unlock()) }

// lockPart fails while another command is downloading the same file, for another host.
func lockPart(path string) (*partFile, error) {
	lock := flock.New(path)
	if locked, err := lock.TryLock(); !locked {
		return nil, cmp.Or(err, os.ErrExist)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	return &partFile{file, lock}, nil
}

func (r *resumable) Read(p []byte) (int, error) {
	if n, err := r.kept.Read(p); n > 0 {
		return n, nil
	} else if !errors.Is(err, io.EOF) {
		return 0, err
	}
	n, err := r.download.Read(p)
	if !r.broken {
		if _, err := r.part.Write(p[:n]); err != nil {
			r.broken = true
			_ = r.part.Truncate(0)
		}
	}
	return n, err
}

func (r *resumable) Finish(err error) error {
	r.hangUp()
	badBytes := errors.Is(err, cluster.ErrInvalid)
	if err == nil || badBytes || errors.Is(err, ErrStartOver) || r.broken || r.offset == 0 {
		_ = os.Remove(r.part.Name())
	}
	_ = r.part.Close()
	if badBytes && r.kept.Size() > 0 {
		return fmt.Errorf("%w: the bytes kept from an earlier download may be at fault", ErrStartOver)
	}
	return err
}

// PartialBytes measures what interrupted commands left on this machine.
func PartialBytes() int64 { return eachIdlePart("", func(string) error { return nil }) }

// RemovePartial deletes the partial downloads whose Key has a prefix, and returns the bytes freed.
func RemovePartial(prefix string) int64 { return eachIdlePart(prefix, os.Remove) }

// eachIdlePart adds up the lengths of the files for which act succeeds.
func eachIdlePart(prefix string, act func(path string) error) (bytes int64) {
	dir, err := partsDir()
	if err != nil {
		return 0
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".part" || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if part, err := lockPart(filepath.Join(dir, entry.Name())); err == nil {
			if length, _ := part.Seek(0, io.SeekEnd); act(part.Name()) == nil {
				bytes += length
			}
			_ = part.Close()
		}
	}
	return bytes
}
