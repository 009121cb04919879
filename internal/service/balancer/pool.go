// Package balancer passes TCP connections on to healthy servers.
package balancer

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A node that is off fails only when ARP gives up, after 3 s.
	dialTimeout = 2 * time.Second
	// connectTimeout is for all the tries of one connection.
	connectTimeout = 10 * time.Second
)

// A Backend is one server of a Pool.
type Backend struct {
	Address netip.AddrPort
	// Backup keeps it out of use while another is healthy.
	Backup bool
}

// A Pool is the servers behind one port.
type Pool struct {
	check Check
	log   *slog.Logger

	// changing is held to replace members, which connections read without it.
	changing sync.Mutex
	members  atomic.Pointer[[]*member]
	turn     atomic.Uint32
}

type member struct {
	Backend
	healthy atomic.Bool
	// present ends when the server leaves the pool.
	present context.Context
	leave   context.CancelFunc
}

// NewPool returns an empty pool.
func NewPool(check Check, log *slog.Logger) *Pool {
	p := &Pool{check: check, log: log}
	p.members.Store(new([]*member))
	return p
}

// Set replaces the servers. It resets the connections of those that leave, and stops checking them.
func (p *Pool) Set(backends []Backend) {
	p.changing.Lock()
	defer p.changing.Unlock()
	before := map[Backend]*member{}
	for _, m := range *p.members.Load() {
		before[m.Backend] = m
	}
	members := make([]*member, len(backends))
	for i, backend := range backends {
		if members[i] = before[backend]; members[i] == nil {
			m := &member{Backend: backend}
			m.present, m.leave = context.WithCancel(context.Background())
			go p.watch(m)
			members[i] = m
		}
		delete(before, backend)
	}
	p.members.Store(&members)
	for _, m := range before {
		m.leave()
	}
}

// inOrder has the healthy servers in turn, then the healthy backups, and then the rest.
// A cluster whose certificates have expired may pass no check until a client has reached it.
func (p *Pool) inOrder() []*member {
	var healthy, backups, rest []*member
	for _, m := range *p.members.Load() {
		switch {
		case !m.healthy.Load():
			rest = append(rest, m)
		case m.Backup:
			backups = append(backups, m)
		default:
			healthy = append(healthy, m)
		}
	}
	turn := p.turn.Add(1)
	rotate := func(members []*member) []*member {
		first := turn % uint32(max(len(members), 1))
		return append(members[first:], members[:first]...)
	}
	return slices.Concat(rotate(healthy), backups, rotate(rest))
}

func (p *Pool) connect() (*net.TCPConn, *member, error) {
	err := errors.New("the pool has no server")
	deadline := time.Now().Add(connectTimeout)
	for _, m := range p.inOrder() {
		dialer := net.Dialer{Timeout: dialTimeout, Deadline: deadline}
		var conn *net.TCPConn
		if conn, err = p.dial(context.Background(), dialer, m.Address); err == nil {
			return conn, m, nil
		}
	}
	return nil, nil, err
}
