// Package service is what keeps running on a libvirt host, and the way to talk to it.
// Commands hand it a table of their clusters, which it stores, since SELinux may keep a service from reading libvirt's records.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/base/registry"
	"github.com/virtshift/virtshift/internal/service/imagecache"
)

const (
	// DefaultCacheBytes holds about three releases.
	DefaultCacheBytes = 60 << 30
	// upkeepInterval is how soon the cache gives space back, and a port that was taken is tried again.
	upkeepInterval = 30 * time.Second
	// revision counts the changes to the service that commands rely on. The first service, which reported none, is zero.
	revision = 1
)

// Paths are where a service keeps its things.
type Paths struct{ Images, Certificates, Socket string }

const (
	systemSocket = "/run/virtshift/control"
	// sharedSocket is where a user's service is found with another HOME, or by another user. It is abstract, and so
	// leaves nothing behind. Any account can take such a name, so each side verifies the other's user.
	sharedSocket = "@virtshift/control"
)

// FindPaths takes the directories that systemd has made for the unit, or else the user's own.
func FindPaths() (Paths, error) {
	if os.Getenv("RUNTIME_DIRECTORY") == filepath.Dir(systemSocket) {
		return Paths{Images: os.Getenv("CACHE_DIRECTORY"), Certificates: os.Getenv("STATE_DIRECTORY"), Socket: systemSocket}, nil
	}
	return userPaths()
}

func userPaths() (Paths, error) {
	cache, err := os.UserCacheDir()
	dir := filepath.Join(cache, "virtshift", "service")
	return Paths{Images: filepath.Join(dir, "images"), Certificates: filepath.Join(dir, "certificates"), Socket: filepath.Join(dir, "control")}, err
}

// Options configure Run.
type Options struct {
	Paths      Paths
	CacheBytes int64
	// ExitWhenIdle ends the service once no cluster needs it and no command has talked to it for a while.
	ExitWhenIdle bool
	Log          *slog.Logger
}

type server struct {
	Options
	cache *imagecache.Cache
	// calls counts the commands' requests that are running, and called says that one came since the last upkeep.
	calls  atomic.Int64
	called atomic.Bool

	table      atomic.Pointer[table]
	lastTicket atomic.Int64

	// mu guards the rest, and changes of table.
	mu      sync.Mutex
	entries []entry
	// hasTable says that the entries were stored or handed over, even if there are none.
	hasTable bool
	// storeErr is why the entries are not on disk.
	storeErr error
	// Tickets up to firstTicket were drawn from an earlier process.
	firstTicket, appliedTicket int64
	// open and listeners have only the addresses of clusters that run.
	open      map[netip.AddrPort]io.Closer
	listeners Listeners
}

// ErrRunning says that the host has a service already.
var ErrRunning = errors.New("the host service runs already")

// Run serves until ctx ends.
func Run(ctx context.Context, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := errors.Join(os.MkdirAll(filepath.Dir(options.Paths.Socket), 0o700), os.MkdirAll(options.Paths.Certificates, 0o700)); err != nil {
		return err
	}
	lock := flock.New(options.Paths.Socket + ".lock")
	if locked, err := lock.TryLock(); !locked {
		return cmp.Or(err, ErrRunning)
	}
	defer func() { _ = lock.Unlock() }()
	cache, err := imagecache.New(ctx, options.Paths.Images, options.CacheBytes, registry.NewTransport(""), options.Log)
	if err != nil {
		return fmt.Errorf("opening the image cache: %w", err)
	}
	s, err := newServer(options, cache)
	if err != nil {
		return err
	}
	links, err := watchLinks(ctx)
	if err != nil {
		return fmt.Errorf("watching the host's network devices: %w", err)
	}
	defer s.closeAll(ctx)
	control, err := s.listenForCommands(ctx)
	if err != nil {
		return err
	}
	defer control.Close()
	s.refresh(ctx)
	s.Log.Info("serving", "socket", options.Paths.Socket, "images", options.Paths.Images)
	go s.awaitTable(ctx)
	s.keepUp(ctx, links)
	return nil
}

func newServer(options Options, cache *imagecache.Cache) (*server, error) {
	entries, err := loadTable(options.Paths.tablePath())
	if errors.Is(err, errNewerTable) {
		return nil, err
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		options.Log.Warn("starting without the stored table", "reason", err)
	}
	s := &server{
		Options: options, cache: cache, entries: entries, hasTable: err == nil,
		firstTicket: time.Now().UnixNano(), open: map[netip.AddrPort]io.Closer{},
	}
	s.lastTicket.Store(s.firstTicket)
	s.table.Store(new(table))
	s.called.Store(true)
	return s, nil
}

// awaitTable tries to adopt the clusters until the service has a table, since libvirt may be away at first.
func (s *server) awaitTable(ctx context.Context) {
	logged := false
	_ = poll.Until(ctx, upkeepInterval, func() (bool, error) {
		s.mu.Lock()
		hasTable := s.hasTable
		s.mu.Unlock()
		if hasTable {
			return true, nil
		}
		err := s.adoptClusters(ctx)
		if err != nil && !logged {
			logged = true
			s.Log.Info("waiting for a command to hand over the clusters", "reason", err)
		}
		return err == nil, nil
	})
}

// keepUp returns when the service is to end.
func (s *server) keepUp(ctx context.Context, links <-chan struct{}) {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	s.cache.Trim()
	for {
		select {
		case <-ctx.Done():
			return
		case <-links:
		case <-ticker.C:
			s.cache.Trim()
			called := s.called.Swap(false)
			if s.ExitWhenIdle && !called && s.isIdle() {
				return
			}
		}
		s.refresh(ctx)
	}
}

// isIdle goes by the clusters' networks, since a cluster may have been removed without a word to the service.
func (s *server) isIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls.Load() == 0 && !slices.ContainsFunc(s.entries, entry.hasBridge)
}
