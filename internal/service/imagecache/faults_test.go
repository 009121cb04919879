package imagecache

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// blobSource is a source that has one image of one layer, and may send other bytes for that layer.
type blobSource struct {
	layer, sent []byte
	noLength    bool
	downloads   atomic.Int32
}

func digestOf(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func (s *blobSource) manifest() []byte {
	return fmt.Appendf(nil, `{"config": {"digest": %q, "size": 2}, "layers": [{"digest": %q, "size": %d}]}`,
		digestOf([]byte("{}")), digestOf(s.layer), len(s.layer))
}

func (s *blobSource) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case strings.Contains(r.URL.Path, "/manifests/"):
		_, _ = w.Write(s.manifest())
	case strings.Contains(r.URL.Path, "/blobs/"):
		s.downloads.Add(1)
		if !s.noLength {
			w.Header().Set("Content-Length", strconv.Itoa(len(s.sent)))
		}
		_, _ = w.Write(s.sent)
	}
}

func (s *blobSource) cache(t *testing.T, limit int64) *Cache {
	t.Helper()
	cache, err := New(t.Context(), t.TempDir(), limit, &source{registry: s}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return cache
}

func pull(t *testing.T, cache *Cache, path, span string) []byte {
	t.Helper()
	r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v2/"+osRepository+"/"+path, nil), httptest.NewRecorder()
	r.Header.Set("Authorization", "Basic "+Auth(nil, nil))
	r.Header.Set("Range", span)
	cache.Serve(w, r, []string{osRepository})
	body, _ := io.ReadAll(w.Body)
	return body
}

func TestABlobThatDoesNotFitIsVerifiedOnItsWayThrough(t *testing.T) {
	layer := bytes.Repeat([]byte("layer"), 100_000)
	wrong := append([]byte("X"), layer[1:]...)
	for span, want := range map[string][]byte{"": layer, "bytes=1000-": layer[1000:]} {
		if got := pull(t, (&blobSource{layer: layer, sent: layer}).cache(t, 10), "blobs/"+digestOf(layer), span); !bytes.Equal(got, want) {
			t.Errorf("range %q of a good blob gives %d bytes", span, len(got))
		}
		if got := pull(t, (&blobSource{layer: layer, sent: wrong}).cache(t, 10), "blobs/"+digestOf(layer), span); len(got) >= len(want) {
			t.Errorf("range %q of a wrong blob is passed on to its end", span)
		}
	}
}

func TestASourceNeedNotSayHowLargeABlobIs(t *testing.T) {
	layer := bytes.Repeat([]byte("layer"), 100_000)
	for afterManifest, wantDownloads := range map[bool]int32{true: 1, false: 2} {
		upstream := &blobSource{layer: layer, sent: layer, noLength: true}
		cache := upstream.cache(t, 1<<20)
		if afterManifest {
			pull(t, cache, "manifests/"+digestOf(upstream.manifest()), "")
		}
		for range 2 {
			if got := pull(t, cache, "blobs/"+digestOf(layer), ""); !bytes.Equal(got, layer) {
				t.Fatalf("got %.80q", got)
			}
		}
		if got := upstream.downloads.Load(); got != wantDownloads {
			t.Errorf("the blob was downloaded %d times, want %d", got, wantDownloads)
		}
	}
}
