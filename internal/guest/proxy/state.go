package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"
)

// State is what this user keeps to reach one cluster: copies of the kubeconfig
// that oc may change, and the proxy's address and log.
type State struct{ id, dir string }

// StateOf finds the state by the cluster's UUID, so that down needs no cluster directory to remove it.
func StateOf(id string) State {
	cache, err := os.UserCacheDir()
	if err != nil {
		// Some CI systems and services set no HOME.
		if account, err := user.Current(); err == nil {
			cache = filepath.Join(account.HomeDir, ".cache")
		}
	}
	return State{id: id, dir: filepath.Join(cache, "virtshift", "proxy-"+id)}
}

// Remove deletes the state, upon which a running proxy ends. Files that the user has put beside it stay.
func (s State) Remove() error {
	// A home that cannot be entered holds no state, and must not fail a down.
	if _, err := os.Lstat(s.dir); err != nil {
		return nil
	}
	var failures error
	for _, name := range []string{"url", "log", "kubeconfig", "direct.kubeconfig", "exposed.kubeconfig"} {
		if err := os.Remove(filepath.Join(s.dir, name)); !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	_ = os.Remove(s.dir) // This fails unless the directory is empty.
	return failures
}

// URL is where the proxy last listened, or empty.
func (s State) URL() string {
	url, _ := os.ReadFile(s.urlFile())
	return string(url)
}

// urlFile is apart from the kubeconfig because a running proxy polls it, and oc empties a kubeconfig before writing to it.
func (s State) urlFile() string { return filepath.Join(s.dir, "url") }

// Running reports whether this cluster's proxy answers at URL.
func (s State) Running(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL(), nil)
	if err != nil {
		return false
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 100))
	return string(answer) == s.id
}

// Listen opens a loopback port. For port 0 it prefers the last one used, which browsers may be set to.
func (s State) Listen(ctx context.Context, port int) (net.Listener, error) {
	if last, ok := strings.CutPrefix(s.URL(), "http://127.0.0.1:"); ok && port == 0 {
		if listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+last); err == nil {
			return listener, nil
		}
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
}
