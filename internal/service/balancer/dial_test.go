//go:build integration

package balancer

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
)

func TestConfigServersAreReachedFromPrivilegedPorts(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if netip.MustParseAddrPort(r.RemoteAddr).Port() >= 1024 {
			t.Errorf("%s was asked for from %s", r.URL, r.RemoteAddr)
		}
		_, _ = io.WriteString(w, "config")
	}))
	defer server.Close()
	taken, err := net.Listen("tcp", ":700")
	check(t, err)
	defer taken.Close()
	pool, address := balance(t, ConfigServerCheck, nil, Backend{Address: netip.MustParseAddrPort(server.Listener.Addr().String())})
	awaitHealth(t, pool, true)
	// These pass the port that is taken.
	for range 50 {
		response, err := server.Client().Get("https://" + address + "/config/worker")
		check(t, err)
		answer, err := io.ReadAll(response.Body)
		check(t, err)
		check(t, response.Body.Close())
		server.Client().CloseIdleConnections()
		if !strings.Contains(string(answer), "config") {
			t.Fatalf("the answer was %q", answer)
		}
	}
}
