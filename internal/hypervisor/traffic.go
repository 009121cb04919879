package hypervisor

import (
	"context"

	"github.com/digitalocean/go-libvirt"
)

// SentPackets counts what a running domain has sent from the interface with a MAC address.
func (c *Client) SentPackets(ctx context.Context, d Domain, mac string) (int64, error) {
	sent, err := get(ctx, c, func(l *libvirt.Libvirt) (int64, error) {
		_, _, _, _, _, sent, _, _, err := l.DomainInterfaceStats(d.ref(), mac)
		return sent, err
	})
	return sent, wrap(err, "reading the traffic of domain", d.Name)
}
