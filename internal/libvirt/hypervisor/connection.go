package hypervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/digitalocean/go-libvirt"
)

// unwindTimeout is how long a call gets to return once its socket is closed.
const unwindTimeout = 200 * time.Millisecond

// connection is one socket to the daemon. go-libvirt races when an object is
// connected twice, so a closed connection is never reopened.
type connection struct {
	socket net.Conn
	// packets is the socket as go-libvirt sees it.
	packets *ordered
	rpc     *libvirt.Libvirt
	closed  atomic.Bool
}

func newConnection(socket net.Conn) *connection {
	conn := &connection{socket: socket, packets: &ordered{Conn: socket}}
	conn.rpc = libvirt.NewWithDialer(conn)
	return conn
}

// Dial hands go-libvirt the socket.
func (c *connection) Dial() (net.Conn, error) { return c.packets, nil }

// close skips go-libvirt's Disconnect, which makes a call first and so can hang.
func (c *connection) close() {
	c.closed.Store(true)
	_ = c.socket.Close()
}

// hangUp says goodbye and waits for the answer, without either of which the daemon logs an error.
func (c *connection) hangUp() {
	defer c.close()
	if !c.closed.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
		defer cancel()
		_ = c.run(ctx, (*libvirt.Libvirt).ConnectClose)
	}
}

// run makes a call, and closes the socket under it when ctx ends. The daemon
// may still finish the work.
func (c *connection) run(ctx context.Context, call func(*libvirt.Libvirt) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	returned := make(chan error, 1)
	go func() { returned <- call(c.rpc) }()
	var err error
	select {
	case err = <-returned:
	case <-ctx.Done():
		c.close()
		// A call that does not notice is deadlocked in go-libvirt, and is left behind.
		select {
		case <-returned:
		case <-time.After(unwindTimeout):
		}
	}
	if ctx.Err() != nil {
		c.close()
		return context.Cause(ctx)
	}
	if isSocketError(err) || lostOtherDaemon(err) {
		c.close()
		return fmt.Errorf("%w: %w", errDisconnected, err)
	}
	return classify(err)
}

func isSocketError(err error) bool {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	// go-libvirt gives EINVAL for a call on a socket that it knows is closed.
	return errors.Is(err, libvirt.ErrInterrupted) || errors.Is(err, syscall.EINVAL) || errors.Is(err, io.EOF)
}

// lostOtherDaemon reports that virtqemud's own connection to virtnetworkd or
// virtstoraged has ended. It keeps one for each client and never opens it again.
func lostOtherDaemon(err error) bool {
	return hasCode(err, libvirt.ErrInternalError, libvirt.ErrSystemError) &&
		slices.ContainsFunc([]string{"client socket is closed", "Cannot write data", "Cannot recv data", "End of file while reading data"},
			func(message string) bool { return strings.Contains(err.Error(), message) })
}
