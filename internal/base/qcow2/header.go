// Package qcow2 changes which file a qcow2 image stands on. libvirt has no call
// for that, and its users can neither open the image nor run qemu-img on it.
package qcow2

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// StartBytes is how much of a file Rebase wants.
const StartBytes = 4096

// The layout is that of QEMU's docs/interop/qcow2.
const (
	magic = "QFI\xfb"

	versionAt, backingOffsetAt, backingSizeAt, clusterBitsAt, encryptionAt = 4, 8, 16, 20, 32
	incompatibleAt, autoclearAt, headerLengthAt                            = 72, 88, 100
	version2Length, version3Length                                         = 72, 104

	// The dirty bit, the compression type and extended L2 entries name nothing outside the file.
	harmlessFeatures       = 1<<0 | 1<<3 | 1<<4
	backingFormatExtension = 0xe2792aca
	maxBackingName         = 1023
)

var order = binary.BigEndian

// Is reports whether a file starts as qcow2 does.
func Is(start []byte) bool { return bytes.HasPrefix(start, []byte(magic)) }

// Backing returns the name of the file that an image stands on. It is empty if the start of the image holds no such name.
func Backing(start []byte) string {
	if !Is(start) || len(start) < version2Length {
		return ""
	}
	at, size := order.Uint64(start[backingOffsetAt:]), uint64(order.Uint32(start[backingSizeAt:]))
	if at == 0 || at > uint64(len(start)) || size > uint64(len(start))-at {
		return ""
	}
	return string(start[at : at+size])
}

// Rebase returns the start of an image with a header that names the qcow2 file at backing, unless
// that is empty, and no other file. It drops the header's extensions, none of which holds guest data.
func Rebase(start []byte, backing string) ([]byte, error) {
	length, room, err := measure(start)
	if err != nil {
		return nil, err
	}
	header := bytes.Clone(start[:length])
	if length >= version3Length {
		order.PutUint64(header[autoclearAt:], 0) // Those bits vouch for extensions.
	}
	nameAt := 0
	if backing != "" {
		header = append(order.AppendUint32(order.AppendUint32(header, backingFormatExtension), 5), "qcow2\x00\x00\x00"...)
		nameAt = len(header) + 8
	}
	header = append(order.AppendUint64(header, 0), backing...) // Zeros end the extensions.
	order.PutUint64(header[backingOffsetAt:], uint64(nameAt))
	order.PutUint32(header[backingSizeAt:], uint32(len(backing)))
	if len(header) > room || len(backing) > maxBackingName {
		return nil, fmt.Errorf("its qcow2 header has no room for the path %s", backing)
	}
	return append(append(header, make([]byte, room-len(header))...), start[room:]...), nil
}

// measure gives the length of the header's fields, and how much of start is the header's own cluster.
func measure(start []byte) (length, room int, err error) {
	if !Is(start) || len(start) < version3Length {
		return 0, 0, errors.New("it is not a qcow2 image")
	}
	clusterBits := order.Uint32(start[clusterBitsAt:])
	room, length = min(len(start), 1<<min(clusterBits, 30)), version2Length
	switch version := order.Uint32(start[versionAt:]); {
	case version != 2 && version != 3:
		return 0, 0, fmt.Errorf("it has qcow version %d, not 2 or 3", version)
	case order.Uint32(start[encryptionAt:]) != 0:
		return 0, 0, errors.New("it is encrypted")
	case version == 3 && order.Uint64(start[incompatibleAt:])&^harmlessFeatures != 0:
		return 0, 0, errors.New("it has an external data file, is marked corrupt, or needs an unknown feature")
	case version == 3:
		if length = int(min(order.Uint32(start[headerLengthAt:]), StartBytes)); length < version3Length {
			length = room
		}
	}
	if clusterBits < 9 || clusterBits > 21 || length%8 != 0 || length >= room {
		return 0, 0, errors.New("its qcow2 header is corrupt")
	}
	return length, room, nil
}
