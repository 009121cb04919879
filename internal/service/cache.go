package service

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// serveCache takes over a listener on a cluster's gateway.
func (s *server) serveCache(listener net.Listener, address netip.AddrPort) (io.Closer, error) {
	certificate, err := loadCertificate(s.Paths.Certificates, s.table.Load().clusters[address][0].CacheHost)
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("load its certificate: %w", err)
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			client, _ := netip.ParseAddrPort(r.RemoteAddr)
			if c := s.table.Load().atGateway(address, client.Addr()); c != nil && isGuest(client.Addr()) {
				s.cache.Serve(w, r, c.Cached)
				return
			}
			http.Error(w, "the cache serves only this cluster's nodes", http.StatusForbidden)
		}),
		ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	go func() { _ = serveInBatches(server, listener, certificate) }()
	return server, nil
}
