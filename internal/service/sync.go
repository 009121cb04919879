package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/service/balancer"
)

// libvirtURIs begin with the read-only sockets, which need no privilege.
var libvirtURIs = []string{
	"network:///system?socket=/run/libvirt/virtnetworkd-sock-ro", cluster.DefaultURI + "?socket=/run/libvirt/libvirt-sock-ro", cluster.DefaultURI,
}

func readRecords(ctx context.Context) (states []*record.State, err error) {
	for _, uri := range libvirtURIs {
		var libvirt *hypervisor.Client
		if libvirt, err = hypervisor.Connect(ctx, host.Local{}, uri); err == nil {
			states, err = record.LoadAll(ctx, libvirt)
			libvirt.Close()
			break
		}
	}
	return states, err
}

// Listeners has each address that a cluster needs, with the reason why the service does not listen there, or with none.
type Listeners map[netip.AddrPort]string

// Fault says what is wrong with the first of some addresses that has not been opened.
func (l Listeners) Fault(addresses []netip.AddrPort) error {
	for _, address := range addresses {
		if reason, known := l[address]; !known {
			return fmt.Errorf("the host service finds no cluster in %s that needs %s", cluster.DefaultURI, address)
		} else if reason != "" {
			return fmt.Errorf("the host service cannot %s", reason)
		}
	}
	return nil
}

// sync reads the records, and makes the service agree with them.
func (s *server) sync(ctx context.Context) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	states, err := readRecords(ctx)
	if len(states) == 0 && err != nil {
		return err // Guests run on while libvirt is away.
	}
	return errors.Join(err, s.follow(ctx, states))
}

func (s *server) follow(ctx context.Context, states []*record.State) (failures error) {
	next := s.table.Load().next(states, s.Log)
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
		if err != nil {
			listeners[address], failures = err.Error(), errors.Join(failures, err)
			continue
		}
		s.open[address] = listener
		s.Log.Info("listening", "address", address)
	}
	s.listeners.Store(&listeners)
	return failures
}

func (s *server) listen(ctx context.Context, address netip.AddrPort) (io.Closer, error) {
	if address.Port() == ConfigServerPort && !balancer.MayDialPrivileged() {
		return nil, fmt.Errorf("serve %s: nodes accept the host there only from a port below 1024, which its user may not bind", address)
	}
	// A gateway is on no bridge while its network is stopped, and at boot no device has its address yet.
	listener, err := (&net.ListenConfig{Control: bindFreely}).Listen(ctx, "tcp", address.String())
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

func (s *server) closeAll(ctx context.Context) {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	_ = s.follow(ctx, nil)
}
