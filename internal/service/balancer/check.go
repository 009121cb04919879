package balancer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

// With these, a server that hangs is out within 4 s, and one that refuses or fails within 2.
const (
	checkInterval = time.Second
	checkTimeout  = 1500 * time.Millisecond
	// checksInARow must agree before a server is taken out or put back.
	checksInARow = 2
)

// A Check is a GET that a healthy server answers with 200.
type Check struct {
	Scheme, Path string
	// Port is zero if it is the server's own.
	Port uint16
	// Privileged says that the server takes the host's connections, checks included, only from source ports below 1024.
	Privileged bool
}

// The checks that OpenShift's manual gives for a user-managed load balancer.
var (
	APICheck          = Check{Scheme: "https", Path: "/readyz"}
	ConfigServerCheck = Check{Scheme: "https", Path: "/healthz", Privileged: true}
	RouterCheck       = Check{Scheme: "http", Path: "/healthz/ready", Port: 1936}
)

// watch affects only new connections, since a server that is stopping drains its old ones.
func (p *Pool) watch(m *member) {
	address := m.Address
	if p.check.Port != 0 {
		address = netip.AddrPortFrom(address.Addr(), p.check.Port)
	}
	target := url.URL{Scheme: p.check.Scheme, Host: address.String(), Path: p.check.Path}
	// The service has no cluster's CA, and a check sends nothing secret.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, TLSHandshakeTimeout: connectTimeout, MaxConnsPerHost: 1}
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := p.dial(ctx, net.Dialer{Timeout: checkTimeout}, address)
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	defer transport.CloseIdleConnections()
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	// A new server is believed at once, so that a restart of the service costs no time.
	for contrary := checksInARow - 1; m.present.Err() == nil; {
		err := get(m.present, transport, target.String())
		if contrary++; m.healthy.Load() == (err == nil) {
			contrary = 0
		}
		if contrary == checksInARow && m.present.Err() == nil {
			contrary = 0
			m.healthy.Store(err == nil)
			p.log.Info("a backend has changed", "address", m.Address, "healthy", err == nil, "reason", err)
		}
		select {
		case <-m.present.Done():
		case <-ticker.C:
		}
	}
}

func get(ctx context.Context, transport *http.Transport, url string) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 1<<16) // The connection is used again only after that.
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
