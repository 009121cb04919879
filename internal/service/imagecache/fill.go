package imagecache

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/virtshift/virtshift/internal/base/download"
)

const chunk = 256 << 10

// A fill is one download of a blob, which any number of pulls follow as it grows.
type fill struct {
	mu    sync.Mutex
	state fillState
	// changed is closed, and replaced, with each change of state.
	changed chan struct{}
	// users are the download and its followers. The last closes the file.
	users int
	file  *os.File
}

type fillState struct {
	// size is zero until upstream has answered.
	size, available int64
	ended           bool
	// err matches errNoRoom if the followers should fetch the rest themselves.
	err error
}

func (f *fill) update(change func(*fillState)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.state)
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *fill) await(ctx context.Context, enough func(fillState) bool) (fillState, error) {
	for {
		f.mu.Lock()
		state, changed := f.state, f.changed
		f.mu.Unlock()
		if state.ended || enough(state) {
			return state, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return state, context.Cause(ctx)
		}
	}
}

func (f *fill) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.users--; f.users == 0 && f.file != nil {
		_ = f.file.Close()
	}
}

// blob opens a stored blob, or follows its download, which it starts if need be.
func (u upstream) blob(ctx context.Context, digest string) (io.ReadSeekCloser, error) {
	k := key{u.repository, digest}
	file, err := u.store.open(k)
	if err == nil {
		return file, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		u.log.Warn("fetching a blob again", "reason", err)
	}
	f := u.join(k)
	if f == nil {
		return u.store.open(k)
	}
	state, err := f.await(ctx, func(s fillState) bool { return s.size > 0 })
	if err == nil && !errors.Is(state.err, errNoRoom) {
		err = state.err
	}
	if err != nil {
		f.leave()
		return nil, err
	}
	return &follower{ctx: ctx, upstream: u, digest: digest, fill: f, size: state.size}, nil
}

// join returns nil if a download has ended since the store was asked.
func (u upstream) join(k key) *fill {
	u.mu.Lock()
	defer u.mu.Unlock()
	f := u.fills[k]
	if f == nil && u.store.use(k, false) {
		return nil
	}
	if f == nil {
		f = &fill{changed: make(chan struct{}), users: 1}
		u.fills[k] = f
		go u.run(k, f)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users++
	return f
}

func (u upstream) run(k key, f *fill) {
	defer f.leave()
	err := u.download(k, f)
	if err != nil {
		u.log.Warn("a blob was not stored", "repository", k.repository, "digest", k.name, "reason", err)
	}
	if err != nil && !errors.Is(err, errNoRoom) && !errors.Is(err, download.ErrNotFound) {
		u.blobFailed(k)
	}
	u.mu.Lock()
	delete(u.fills, k)
	u.mu.Unlock()
	f.update(func(s *fillState) {
		if s.ended, s.err = true, err; err == nil {
			s.available = s.size
		}
	})
}

func (u upstream) openBlob(ctx context.Context, digest string, offset int64) (download.Stream, error) {
	session, err := u.session(ctx)
	if err != nil {
		return nil, err
	}
	src := session.Blob(v1.Hash{Algorithm: "sha256", Hex: digest})
	src.Offset = offset
	return download.Open(ctx, src, nil), nil
}

func (u upstream) download(k key, f *fill) (err error) {
	stream, err := u.openBlob(u.ctx, k.name, 0)
	if err != nil {
		return err
	}
	defer func() { err = stream.Finish(err) }()
	source := bufio.NewReaderSize(stream, chunk)
	if _, err := source.Peek(1); err != nil {
		return err
	}
	size := stream.Length()
	if size == 0 {
		if size, err = u.sizeOf(k); err != nil {
			return err
		}
	}
	file, err := u.store.create(size)
	f.update(func(s *fillState) { s.size, f.file = size, file })
	if err != nil {
		return errors.Join(errNoRoom, err)
	}
	sum := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(sum, f), io.LimitReader(source, size), make([]byte, chunk))
	err = cmp.Or(err, checkDigest(sum, k.name))
	if kept := u.store.finish(k, file, size, err); err == nil && kept != nil {
		return errors.Join(errNoRoom, kept)
	}
	return err
}

// sizeOf is for a source that sends no Content-Length. A node has just been given the blob's manifest, which has the size.
// Any other blob is read once more to count its bytes.
func (u upstream) sizeOf(k key) (int64, error) {
	if size := u.store.sizeInManifests(k); size > 0 {
		return size, nil
	}
	stream, err := u.openBlob(u.ctx, k.name, 0)
	if err != nil {
		return 0, err
	}
	size, err := io.Copy(io.Discard, stream)
	return size, stream.Finish(err)
}

func checkDigest(sum hash.Hash, digest string) error {
	if actual := fmt.Sprintf("%x", sum.Sum(nil)); actual != digest {
		return fmt.Errorf("the source sent bytes whose digest is %s", actual)
	}
	return nil
}

// Write holds the last byte back, so that no pull ends well before the digest has been checked.
func (f *fill) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	if err != nil {
		return n, errors.Join(errNoRoom, err)
	}
	f.update(func(s *fillState) { s.available = min(s.available+int64(n), s.size-1) })
	return n, nil
}
