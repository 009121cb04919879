package transfer

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/virtshift/virtshift/internal/base/fault"
)

// Output is where an export goes: a stream, or a file that gets its name only once it is whole.
type Output struct {
	io.WriteCloser
	// path and unfinished are empty for a stream.
	path       string
	unfinished *os.File
}

// CreateOutput takes the stream if the path is "-". The caller calls Discard, also after Commit.
func CreateOutput(path string, stream io.WriteCloser) (*Output, error) {
	if path == "-" && stream != nil {
		return &Output{WriteCloser: stream}, nil
	}
	if path == "" {
		return nil, fault.Invalid("the name of the file to write is empty").Remedy("name a new file; - is standard output")
	}
	_, err := os.Lstat(path)
	if err == nil {
		return nil, nameIsTaken(path)
	}
	var file *os.File
	if errors.Is(err, fs.ErrNotExist) {
		file, err = os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	}
	if err != nil {
		return nil, fault.Invalid("%s cannot be written: %w", path, err).Remedy("choose a directory that exists and that you can write")
	}
	return &Output{WriteCloser: file, path: path, unfinished: file}, nil
}

func nameIsTaken(path string) error {
	return fault.Invalid("%s exists already", path).Remedy("remove it or choose another name; - is standard output")
}

// String names the output in messages.
func (o *Output) String() string {
	if o.unfinished == nil {
		return "the stream"
	}
	return o.path
}

// Commit closes the stream, or puts the file on disk under its name. It fails if another file has taken that name meanwhile.
func (o *Output) Commit() error {
	if o.unfinished == nil {
		return o.Close()
	}
	if err := errors.Join(o.unfinished.Sync(), o.Close()); err != nil {
		return err
	}
	err := renameWithoutReplacing(o.unfinished.Name(), o.path)
	if errors.Is(err, fs.ErrExist) {
		return nameIsTaken(o.path)
	}
	if err != nil {
		return err
	}
	// Some file systems cannot sync a directory, and some directories cannot be read.
	if dir, err := os.Open(filepath.Dir(o.path)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

// Discard deletes a file that has not been committed.
func (o *Output) Discard() {
	if o.unfinished != nil {
		_ = o.Close()
		_ = os.Remove(o.unfinished.Name())
	}
}

func renameWithoutReplacing(from, to string) error {
	err := os.Link(from, to)
	if err == nil {
		return os.Remove(from)
	}
	if errors.Is(err, fs.ErrExist) {
		return err
	}
	// FAT and some network file systems have no hard links. There an empty file reserves the name.
	reserved, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(reserved.Close(), os.Rename(from, to)); err != nil {
		return errors.Join(err, os.Remove(to))
	}
	return nil
}
