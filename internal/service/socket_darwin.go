package service

import (
	"context"
	"errors"
	"net"
	"syscall"
)

// A Mac only drives a libvirt host, on which the service runs.

func bindFreely(string, string, syscall.RawConn) error { return errors.ErrUnsupported }

func peerOf(net.Conn) (peer, error) { return peer{}, errors.ErrUnsupported }

func watchLinks(context.Context) (<-chan struct{}, error) { return nil, errors.ErrUnsupported }
