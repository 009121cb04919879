package imagecache

import (
	"context"
	"errors"
	"io"

	"github.com/virtshift/virtshift/internal/base/download"
)

// A follower reads a fill, and goes on straight from upstream if the disk has no room.
type follower struct {
	ctx          context.Context
	upstream     upstream
	digest       string
	fill         *fill
	size, offset int64
	direct       download.Stream
}

func (r *follower) Read(p []byte) (n int, err error) {
	if r.offset >= r.size {
		return 0, io.EOF
	}
	state, err := r.fill.await(r.ctx, func(s fillState) bool { return s.available > r.offset })
	switch {
	case err != nil:
	case state.err != nil && !errors.Is(state.err, errNoRoom):
		err = state.err
	case state.available > r.offset:
		n, err = r.fill.file.ReadAt(p[:min(int64(len(p)), state.available-r.offset)], r.offset)
	default:
		n, err = r.readDirect(p)
	}
	r.offset += int64(n)
	return n, err
}

func (r *follower) readDirect(p []byte) (n int, err error) {
	if r.direct == nil {
		r.direct, err = r.upstream.openBlob(r.ctx, r.digest, r.offset)
	}
	if err == nil {
		n, err = r.direct.Read(p)
	}
	if err != nil && r.ctx.Err() == nil {
		r.upstream.blobFailed(key{r.upstream.repository, r.digest})
	}
	return n, err
}

func (r *follower) Seek(offset int64, whence int) (int64, error) {
	r.hangUp()
	r.offset = offset + [...]int64{io.SeekStart: 0, io.SeekCurrent: r.offset, io.SeekEnd: r.size}[whence]
	return r.offset, nil
}

func (r *follower) hangUp() {
	if r.direct != nil {
		_ = r.direct.Finish(nil)
		r.direct = nil
	}
}

func (r *follower) Close() error {
	r.hangUp()
	r.fill.leave()
	return nil
}
