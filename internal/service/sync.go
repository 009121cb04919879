package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"

	"github.com/virtshift/virtshift/internal/service/balancer"
)

// Listeners has each address that a cluster needs, with the reason why the service cannot listen there, or with none.
type Listeners map[netip.AddrPort]string

// Fault says what is wrong with the first of some addresses that is not served.
func (l Listeners) Fault(addresses []netip.AddrPort) error {
	for _, address := range addresses {
		reason, known := l[address]
		if !known {
			return fmt.Errorf("the host service has not been told to serve %s; `virtshift start` tells it", address)
		}
		if reason != "" {
			return fmt.Errorf("the host service cannot %s", reason)
		}
	}
	return nil
}

func (s *server) drawTicket() int64 { return s.lastTicket.Add(1) }

// takeOver replaces the entries, unless a later handover has come first.
// It also tries the addresses of the clusters that do not run, so that a command learns of a fault before it starts their nodes.
func (s *server) takeOver(ctx context.Context, h handover) (Listeners, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.Ticket <= s.firstTicket || h.Ticket > s.lastTicket.Load() {
		return nil, errors.New("it has just restarted; run the command again")
	}
	if h.Ticket > s.appliedTicket {
		before, hadTable := s.entries, s.hasTable
		s.appliedTicket, s.entries, s.hasTable = h.Ticket, h.applyTo(s.entries), true
		s.follow(ctx)
		for i := range s.entries {
			s.entries[i].Restoring = false
		}
		if !hadTable || !reflect.DeepEqual(s.entries, before) {
			s.store()
		}
	}
	listeners := s.allListeners()
	for address := range listeners {
		if _, active := s.listeners[address]; active {
			continue
		}
		listener, err := bind(ctx, address)
		if err != nil {
			listeners[address] = err.Error()
			continue
		}
		_ = listener.Close()
	}
	return listeners, nil
}

// store needs the lock. A full disk does not keep the service from following the entries, so the failure is only remembered.
func (s *server) store() {
	s.storeErr = storeTable(s.Paths.tablePath(), s.entries)
}

// refresh follows the nodes that have started or stopped, and tries again what has failed.
func (s *server) refresh(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.follow(ctx)
	if s.storeErr != nil {
		s.store()
	}
}

// allListeners needs the lock. It adds the addresses at which the service will listen once a node runs.
func (s *server) allListeners() Listeners {
	all := Listeners{}
	for _, e := range s.entries {
		for _, address := range e.needs().All() {
			all[address] = s.listeners[address]
		}
	}
	return all
}

// follow needs the lock. It listens for the clusters that have a running node, and leaves the others' ports to other programs.
func (s *server) follow(ctx context.Context) {
	running := slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool { return !e.hasGuests() })
	next := s.table.Load().next(running, s.Log)
	s.table.Store(next)
	maps.DeleteFunc(s.open, func(address netip.AddrPort, listener io.Closer) bool {
		_, needed := next.clusters[address]
		if !needed {
			_ = listener.Close()
		}
		return !needed
	})
	listeners := Listeners{}
	for address := range next.clusters {
		listeners[address] = ""
		if s.open[address] != nil {
			continue
		}
		listener, err := s.listen(ctx, address)
		if err == nil {
			s.open[address] = listener
			s.Log.Info("listening", "address", address)
			continue
		}
		listeners[address] = err.Error()
		if s.listeners[address] != err.Error() {
			s.Log.Warn("a cluster is not served", "reason", err)
		}
	}
	s.listeners = listeners
}

func bind(ctx context.Context, address netip.AddrPort) (net.Listener, error) {
	if address.Port() == ConfigServerPort && !balancer.MayDialPrivileged() {
		return nil, fmt.Errorf("serve %s: nodes accept the host there only from a port below 1024, which its user may not bind", address)
	}
	// A gateway is on no bridge while its network is stopped, and at boot no device has its address yet.
	return (&net.ListenConfig{Control: bindFreely}).Listen(context.WithoutCancel(ctx), "tcp", address.String())
}

func (s *server) listen(ctx context.Context, address netip.AddrPort) (io.Closer, error) {
	listener, err := bind(ctx, address)
	if err != nil {
		return nil, err
	}
	if address.Port() == CachePort {
		return s.serveCache(listener, address)
	}
	go balancer.Serve(listener.(*net.TCPListener), func(client netip.Addr, opening io.Reader) *balancer.Pool {
		return s.table.Load().route(address, client, opening)
	})
	return listener, nil
}

// closeAll leaves the stored table as it is.
func (s *server) closeAll(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A call that is still running must store nothing from now on.
	s.entries, s.storeErr, s.firstTicket = nil, nil, s.drawTicket()
	s.follow(ctx)
}
