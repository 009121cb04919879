package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/virtshift/virtshift/internal/base/registry"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/service/imagecache"
)

// answerTimeout is for calls that download nothing.
const answerTimeout = 30 * time.Second

// ErrNotRunning says that no service answers on a host.
var ErrNotRunning = errors.New("virtshift's host service does not run")

// Client talks to a running service.
type Client struct {
	http *http.Client
	// info is what the service said when the client connected.
	info info
	// background is the service's process, if this user's commands have started it with this HOME.
	background int
}

// Connect finds the system's service, or else this user's, or else another trusted user's.
func Connect(ctx context.Context, h host.Host) (Client, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if c, err := connectTo(ctx, h, systemSocket); err == nil {
		return c, nil
	}
	if h.Remote() {
		return Client{}, ErrNotRunning
	}
	if own, err := userPaths(); err == nil {
		if c, err := connectTo(ctx, h, own.Socket); err == nil {
			c.background = backgroundProcess(ctx, h, own.Socket)
			return c, nil
		}
	}
	if c, err := connectTo(ctx, h, sharedSocket); err == nil {
		return c, nil
	}
	return Client{}, ErrNotRunning
}

func connectTo(ctx context.Context, h host.Host, socket string) (c Client, err error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := h.Dial(ctx, "unix", socket)
		if err == nil && socket == sharedSocket && !isTrusted(ctx, conn) {
			_ = conn.Close()
			return nil, errors.New("it belongs to a user who may not manage guests")
		}
		return conn, err
	}
	c.http = &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	c.info, err = call[info](ctx, c, "ping", none{})
	return c, err
}

// IsOutdated reports whether the service lacks something that this program relies on.
func (c Client) IsOutdated() bool { return c.info.Revision < revision }

// IsNewer reports whether the service has something that this program lacks.
func (c Client) IsNewer() bool { return c.info.Revision > revision }

// IsReplaceable reports whether Ensure would end the service and start this program in its place.
func (c Client) IsReplaceable() bool { return c.IsOutdated() && c.background != 0 }

// CheckTrust fails if the service takes no table from this user.
func (c Client) CheckTrust(ctx context.Context) error {
	_, err := call[int64](ctx, c, "ticket", none{})
	return err
}

// Fault is what the service has failed to do, as a whole or at one of some addresses, or nil.
func (c Client) Fault(addresses []netip.AddrPort) error {
	reason := c.info.Fault
	for _, address := range addresses {
		reason = cmp.Or(reason, c.info.Listeners[address])
	}
	if reason == "" {
		return nil
	}
	return fmt.Errorf("the host service cannot %s", reason)
}

// Exposes is the address at which the service exposes a cluster. It is not valid if there is none.
func (c Client) Exposes(cluster uuid.UUID) netip.Addr { return c.info.Exposed[cluster] }

func call[Out any](ctx context.Context, c Client, name string, in any) (out Out, err error) {
	if name != "warm" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, answerTimeout)
		defer cancel()
	}
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://service/v1/"+name, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return out, fmt.Errorf("the host service gave no answer: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		said, _ := io.ReadAll(response.Body)
		return out, fmt.Errorf("the host service says: %s", strings.TrimSpace(string(said)))
	}
	return out, json.NewDecoder(response.Body).Decode(&out)
}

// Sync hands the service the clusters whose records libvirt has now. It also tries the addresses of those that do not run.
func (c Client) Sync(ctx context.Context, libvirt record.Source) (Listeners, error) {
	if c.info.Revision == 0 {
		return call[Listeners](ctx, c, "sync", none{}) // Until it is upgraded, the first service reads the records itself.
	}
	ticket, err := call[int64](ctx, c, "ticket", none{})
	if err != nil {
		return nil, err
	}
	records, err := readRecords(ctx, libvirt)
	if err != nil {
		return nil, err
	}
	records.Ticket = ticket
	return call[Listeners](ctx, c, "table", records)
}

// Listeners has the addresses of every cluster that the service knows, whether it runs or not.
func (c Client) Listeners(ctx context.Context) (Listeners, error) {
	if c.info.Revision == 0 {
		return c.Open(ctx)
	}
	return c.info.Listeners, nil
}

// Open has only the addresses that the service holds now, or fails to.
func (c Client) Open(ctx context.Context) (Listeners, error) {
	return call[Listeners](ctx, c, "listeners", none{})
}

// Authority returns, in PEM, that of the cache at a cluster's gateway.
func (c Client) Authority(ctx context.Context, gateway netip.Addr) (string, error) {
	return call[string](ctx, c, "authority", gateway)
}

// Look is Listeners of the service of a host.
func Look(ctx context.Context, h host.Host) (Listeners, error) {
	c, err := Connect(ctx, h)
	if err != nil {
		return nil, err
	}
	return c.Listeners(ctx)
}

// Contents says what the cache holds.
func (c Client) Contents(ctx context.Context) (Contents, error) {
	return call[Contents](ctx, c, "contents", none{})
}

// Holds reports whether the cache can serve an image with no upstream.
func (c Client) Holds(ctx context.Context, image string) (bool, error) {
	return call[bool](ctx, c, "holds", image)
}

// Warm returns once the cache has an image.
func (c Client) Warm(ctx context.Context, image string, logins registry.Logins) error {
	_, err := call[none](ctx, c, "warm", warmRequest{image, logins})
	return err
}

// Prune removes what has been unused for so long, and returns the bytes freed.
func (c Client) Prune(ctx context.Context, unused time.Duration) (int64, error) {
	return call[int64](ctx, c, "prune", unused)
}

// CacheOf says what the cache of a host holds. If the service does not run, it has only the path where the cache will be.
func CacheOf(ctx context.Context, h host.Host) (Contents, error) {
	if c, err := Connect(ctx, h); err == nil {
		return c.Contents(ctx)
	}
	if !CanRunInBackground(ctx, h) {
		return Contents{Path: "/var/cache/virtshift"}, nil
	}
	own, err := userPaths()
	return Contents{Path: own.Images}, err
}

// Holds is Client.Holds for a service that may be one which up has yet to start.
func Holds(ctx context.Context, h host.Host, image string) bool {
	if c, err := Connect(ctx, h); err == nil {
		held, _ := c.Holds(ctx, image)
		return held
	}
	own, err := userPaths()
	return err == nil && CanRunInBackground(ctx, h) && imagecache.HeldIn(own.Images, image)
}
