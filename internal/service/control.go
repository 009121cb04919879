package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/virtshift/virtshift/internal/base/registry"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/service/imagecache"
)

// Contents is what the cache holds.
type Contents struct {
	Path         string             `json:"path"`
	LimitBytes   int64              `json:"limitBytes"`
	Repositories []imagecache.Usage `json:"repositories"`
}

type warmRequest struct {
	Image  string
	Logins registry.Logins
}

type (
	none    struct{}
	peerKey struct{}
)

// info is the answer to a ping.
type info struct {
	Revision int `json:"revision"`
	// Listeners includes the addresses of clusters that do not run.
	Listeners Listeners `json:"listeners"`
	// Exposed has the address of each exposed cluster.
	Exposed map[uuid.UUID]netip.Addr `json:"exposed"`
	// Fault is empty unless the table could not be stored.
	Fault string `json:"fault"`
}

func (s *server) ping(ctx context.Context, _ none) (info, error) {
	s.refresh(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := info{Revision: revision, Listeners: s.allListeners(), Exposed: map[uuid.UUID]netip.Addr{}}
	for _, e := range s.entries {
		if e.Exposed.IsValid() {
			answer.Exposed[e.UUID] = e.Exposed
		}
	}
	if s.storeErr != nil {
		answer.Fault = "store its table, and will lose it at a restart: " + s.storeErr.Error()
	}
	return answer, nil
}

func (s *server) openListeners(context.Context, none) (Listeners, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.listeners), nil
}

// openSockets gives a user's service the shared socket too, unless an account that is not trusted has taken that name.
func (s *server) openSockets(ctx context.Context) ([]net.Listener, error) {
	var sockets []net.Listener
	if s.Paths.Socket != systemSocket {
		shared, err := new(net.ListenConfig).Listen(ctx, "unix", sharedSocket)
		if err == nil {
			sockets = append(sockets, shared)
		} else if _, err := connectTo(ctx, host.Local{}, sharedSocket); err == nil {
			return nil, ErrRunning
		}
	}
	_ = os.Remove(s.Paths.Socket) // If it stays, Listen says so.
	own, err := new(net.ListenConfig).Listen(ctx, "unix", s.Paths.Socket)
	if err != nil {
		for _, socket := range sockets {
			_ = socket.Close()
		}
		return nil, err
	}
	return append(sockets, own), nil
}

// listenForCommands answers on sockets that are open to all. What changes the table or the cache asks who is calling.
func (s *server) listenForCommands(ctx context.Context) (*http.Server, error) {
	sockets, err := s.openSockets(ctx)
	if err != nil {
		return nil, err
	}
	calls := http.NewServeMux()
	handle(s, calls, "ping", s.ping)
	handle(s, calls, "listeners", s.openListeners)
	handle(s, calls, "ticket", trusted(func(context.Context, none) (int64, error) { return s.drawTicket(), nil }))
	handle(s, calls, "table", trusted(s.takeOver))
	handle(s, calls, "authority", s.authority)
	handle(s, calls, "contents", func(context.Context, none) (Contents, error) {
		return Contents{Path: s.Paths.Images, LimitBytes: s.CacheBytes, Repositories: s.cache.Usage()}, nil
	})
	handle(s, calls, "holds", func(_ context.Context, image string) (bool, error) { return s.cache.Holds(image), nil })
	handle(s, calls, "warm", trusted(func(ctx context.Context, r warmRequest) (none, error) {
		return none{}, s.cache.Warm(ctx, r.Image, r.Logins)
	}))
	handle(s, calls, "prune", trusted(func(_ context.Context, unused time.Duration) (int64, error) {
		return s.cache.Prune(time.Now().Add(-unused)), nil
	}))
	control := &http.Server{
		Handler: http.MaxBytesHandler(calls, 1<<20), ReadHeaderTimeout: time.Minute,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, conn)
		},
	}
	for _, socket := range sockets {
		go func() { _ = control.Serve(socket) }()
	}
	return control, os.Chmod(s.Paths.Socket, 0o666)
}

func handle[In, Out any](s *server, calls *http.ServeMux, name string, call func(context.Context, In) (Out, error)) {
	calls.HandleFunc("POST /v1/"+name, func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		defer s.calls.Add(-1)
		defer s.called.Store(true)
		var in In
		var out Out
		err := json.NewDecoder(r.Body).Decode(&in)
		if err == nil {
			out, err = call(r.Context(), in)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(out)
	})
}

func trusted[In, Out any](call func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (out Out, err error) {
		if !isTrusted(ctx, ctx.Value(peerKey{}).(net.Conn)) {
			return out, errors.New("only root and the members of group libvirt may change the cache or the clusters that are served, " +
				"besides users whom `virtshift preflight --fix` has let in")
		}
		return call(ctx, in)
	}
}

// authority is that of the cache at a gateway.
func (s *server) authority(_ context.Context, gateway netip.Addr) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.entries, func(e entry) bool { return slices.Contains(e.needs().Cache, CacheAddress(gateway)) })
	if i < 0 {
		return "", fmt.Errorf("no cluster uses the cache at %s", gateway)
	}
	certificate, err := loadCertificate(s.Paths.Certificates, s.entries[i].CacheHost)
	if err != nil {
		return "", err
	}
	return string(encodePEM("CERTIFICATE", certificate.Certificate[len(certificate.Certificate)-1])), nil
}
