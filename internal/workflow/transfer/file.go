package transfer

import (
	"io"
	"strings"

	"github.com/virtshift/virtshift/internal/base/fault"
)

// File is an export whose first section has been read and verified.
type File struct {
	archive  *archiveReader
	manifest manifest
	files    files
	// sums are the checksums of the first section.
	sums []byte
}

// Open reads r as far as the volumes. source names it in messages. The caller closes the result.
func Open(source string, r io.Reader) (*File, error) {
	archive, err := newArchiveReader(source, r)
	if err != nil {
		return nil, err
	}
	f := &File{archive: archive, files: files{}}
	if err := f.readHead(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Name is the cluster's.
func (f *File) Name() string { return f.manifest.Name }

// Close does not wait for the decoder, which may be reading a pipe that has stalled.
func (f *File) Close() { go f.archive.zstd.Close() }

func (f *File) readHead() error {
	const maxManifestBytes = 1 << 20
	if length, err := f.archive.expect(manifestMember); err != nil || length > maxManifestBytes {
		return fault.Invalid("%s is not a cluster's export, or is damaged at its start", f.archive.source).Remedy("name a file that `virtshift export` wrote")
	}
	text, err := io.ReadAll(f.archive)
	if err == nil {
		f.manifest, err = parseManifest(f.archive.source, text)
	}
	if err != nil {
		return err
	}
	for left := int64(maxFilesBytes + maxManifestBytes); ; {
		member, length, err := f.archive.next()
		name, isFile := strings.CutPrefix(member, filesPrefix)
		switch left -= length; {
		case err != nil:
			return err
		case member == filesSums:
			f.sums = f.archive.sums
			return f.archive.verify()
		case !isFile || !isCarried(name) || f.files[name] != nil:
			return f.archive.damaged("%.100q is no file of a cluster directory", member)
		case left < 0 || len(f.files) > maxFiles:
			return f.archive.damaged("its directory passes the limit of 64 MiB in %d files", maxFiles)
		}
		if f.files[name], err = io.ReadAll(f.archive); err != nil {
			return err
		}
	}
}
