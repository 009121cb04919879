package imagecache

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/singleflight"

	"github.com/virtshift/virtshift/internal/base/registry"
)

const (
	// answerTimeout bounds what a silent upstream can cost a node before it falls back.
	answerTimeout = 15 * time.Second
	// refusalTime outlasts a node's next try of a pull that has failed.
	refusalTime = 2 * time.Minute
	// maxSessions allows for each repository of many clusters.
	maxSessions = 256
)

// Cache is safe for concurrent use.
type Cache struct {
	// ctx ends the downloads, which outlive the requests that began them.
	ctx       context.Context
	store     *store
	transport http.RoundTripper
	log       *slog.Logger
	asking    singleflight.Group

	mu       sync.Mutex
	sessions map[string]*registry.Repository
	fills    map[key]*fill
	// refused holds until when a manifest is withheld, so that a node turns to the source.
	refused map[refusal]time.Time
}

// A refusal remembers a recent failure. With a repository alone, its source is not asked for manifests. With a blob,
// the images that lack the blob are withheld. With a client and an image, that image is withheld from that client.
type refusal struct{ repository, blob, client, image string }

// New keeps up to limit bytes in dir.
func New(ctx context.Context, dir string, limit int64, transport http.RoundTripper, log *slog.Logger) (*Cache, error) {
	store, err := openStore(dir, limit)
	return &Cache{
		ctx: ctx, store: store, transport: transport, log: log,
		sessions: map[string]*registry.Repository{}, fills: map[key]*fill{}, refused: map[refusal]time.Time{},
	}, err
}

// upstream is a repository as one cluster may read it.
type upstream struct {
	*Cache
	repository string
	logins     registry.Logins
}

func (u upstream) id() string {
	login, _ := u.logins.ForImage(u.repository)
	return fmt.Sprintf("%q %q %q", u.repository, login.Username, login.Password)
}

func (u upstream) session(ctx context.Context) (*registry.Repository, error) {
	u.mu.Lock()
	session := u.sessions[u.id()]
	u.mu.Unlock()
	if session != nil {
		return session, nil
	}
	repository, err := name.NewRepository(u.repository)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if session, err = (registry.Client{Logins: u.logins, Transport: u.transport}).Open(ctx, repository); err != nil {
		return nil, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.sessions) >= maxSessions {
		clear(u.sessions)
	}
	u.sessions[u.id()] = session
	return session, nil
}

func (c *Cache) refuse(r refusal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.refused, func(_ refusal, until time.Time) bool { return time.Now().After(until) })
	c.refused[r] = time.Now().Add(refusalTime)
}

// blobFailed remembers that a node needed a blob which the source did not deliver.
func (c *Cache) blobFailed(k key) {
	c.refuse(refusal{repository: k.repository})
	c.refuse(refusal{repository: k.repository, blob: k.name})
}

// refuses reports whether a refusal stands. One that is meant for a client stands once.
func (c *Cache) refuses(r refusal) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	until := c.refused[r]
	if r.client != "" {
		delete(c.refused, r)
	}
	return time.Now().Before(until)
}
