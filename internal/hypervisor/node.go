package hypervisor

import (
	"context"
	"fmt"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// Version is libvirt's, as major × 1,000,000 + minor × 1,000 + release.
type Version uint64

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v/1_000_000, v/1_000%1_000, v%1_000) }

// Version asks the daemon for its version.
func (c *Client) Version(ctx context.Context) (Version, error) {
	version, err := get(ctx, c, (*libvirt.Libvirt).ConnectGetLibVersion)
	return Version(version), wrap(err, "reading the version of", "libvirt")
}

// Capabilities describes the host and the guests that it can run.
func (c *Client) Capabilities(ctx context.Context) (*libvirtxml.Caps, error) {
	caps, err := getXML[libvirtxml.Caps](ctx, c, (*libvirt.Libvirt).ConnectGetCapabilities)
	return caps, wrap(err, "reading the capabilities of", "libvirt")
}

// getXML is get for a call that returns one of libvirt's documents.
func getXML[T any, P interface {
	*T
	Unmarshal(string) error
}](ctx context.Context, c *Client, call func(*libvirt.Libvirt) (string, error)) (*T, error) {
	text, err := get(ctx, c, call)
	if err != nil {
		return nil, err
	}
	document := P(new(T))
	return document, document.Unmarshal(text)
}

// putXML is do for a call that takes one of libvirt's documents.
func (c *Client) putXML(ctx context.Context, document libvirtxml.Document, call func(*libvirt.Libvirt, string) error) error {
	text, err := document.Marshal()
	if err != nil {
		return err
	}
	return c.do(ctx, func(l *libvirt.Libvirt) error { return call(l, text) })
}
