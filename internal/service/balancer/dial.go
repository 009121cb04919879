package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
)

// Privileged source ports come from the range that NFS clients use, which leaves out the well-known servers' ports.
const (
	firstSourcePort = 665
	sourcePorts     = 1024 - firstSourcePort
)

// sourceTurn spreads connections over the range, since a port cannot be used for the same server again at once.
var sourceTurn atomic.Uint32

func nextSourcePort() uint16 { return uint16(firstSourcePort + sourceTurn.Add(1)%sourcePorts) }

// dial connects to one of the pool's servers, from a privileged port if the pool's check asks for that.
func (p *Pool) dial(ctx context.Context, dialer net.Dialer, server netip.AddrPort) (conn *net.TCPConn, err error) {
	if !p.check.Privileged {
		return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, server)
	}
	anyAddress := netip.IPv6Unspecified()
	if server.Addr().Is4() {
		anyAddress = netip.IPv4Unspecified()
	}
	dialer.Control = reuseAddress
	for range sourcePorts {
		conn, err = dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(anyAddress, nextSourcePort()), server)
		if !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, syscall.EADDRNOTAVAIL) {
			return conn, err
		}
	}
	return nil, fmt.Errorf("find a free source port below 1024: %w", err)
}

// reuseAddress lets one source port lead to several servers.
func reuseAddress(_, _ string, conn syscall.RawConn) (err error) {
	controlErr := conn.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) })
	return cmp.Or(controlErr, err)
}

// MayDialPrivileged reports whether this process may use the source ports that a Privileged check needs.
func MayDialPrivileged() bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return !errors.Is(syscall.Bind(socket, &syscall.SockaddrInet4{Port: firstSourcePort}), syscall.EACCES)
}
