package hypervisor

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/digitalocean/go-libvirt/socket"
)

func TestAStreamEndsOnce(t *testing.T) {
	packet := func(serial int32, kind, status uint32, payload string) []byte {
		header := socket.Header{Serial: serial, Type: kind, Status: status}
		length := binary.BigEndian.AppendUint32(nil, uint32(4+binary.Size(header)+len(payload)))
		head, _ := binary.Append(length, binary.BigEndian, header)
		return append(head, payload...)
	}
	download := slices.Concat(
		packet(1, socket.Reply, socket.StatusOK, ""),
		packet(1, socket.Stream, socket.StatusContinue, "data"),
		packet(1, socket.Stream, socket.StatusContinue, ""))
	secondEnd := packet(1, socket.Stream, socket.StatusContinue, "")
	failure := packet(2, socket.Stream, socket.StatusError, "no space")
	reply := packet(3, socket.Reply, socket.StatusOK, "")

	ours, daemon := net.Pipe()
	go func() {
		_, _ = daemon.Write(slices.Concat(download, secondEnd, failure, failure, reply))
		_ = daemon.Close()
	}()
	got, err := io.ReadAll(&endOnce{Conn: ours})
	if want := slices.Concat(download, failure, reply); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %x, %v\nwant %x", got, err, want)
	}
}
