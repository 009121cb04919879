package hypervisor

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"

	"github.com/digitalocean/go-libvirt/socket"
)

// endOnce is a socket on which no stream ends twice.
//
// libvirtd now and then sends a second empty packet at the end of a download.
// go-libvirt deadlocks, past any cancellation, if a packet arrives for a call
// that is just returning: it holds a lock while it waits to hand the packet over.
type endOnce struct {
	net.Conn
	packet bytes.Buffer
	// ended is the serial of the last stream that ended. Serials start at 1.
	ended int32
}

func (c *endOnce) Read(p []byte) (int, error) {
	for c.packet.Len() == 0 {
		if err := c.next(); err != nil {
			c.packet.Reset()
			return 0, err
		}
	}
	return c.packet.Read(p)
}

// next reads a packet, and keeps it unless its stream has ended.
func (c *endOnce) next() error {
	var head struct {
		Length uint32
		socket.Header
	}
	if err := binary.Read(io.TeeReader(c.Conn, &c.packet), binary.BigEndian, &head); err != nil {
		return err
	}
	payload, err := io.CopyN(&c.packet, c.Conn, int64(head.Length)-int64(c.packet.Len()))
	switch {
	case head.Type != socket.Stream:
	case head.Serial == c.ended:
		c.packet.Reset()
	case head.Status != socket.StatusContinue || payload == 0:
		c.ended = head.Serial
	}
	return err
}
