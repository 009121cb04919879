package preflight

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/internal/base/poll"
)

const portSettleTime = time.Second

var socketOwner = regexp.MustCompile(`users:\(\("([^"]+)"`)

func (e *checker) dnsmasq(ctx context.Context) Result {
	if _, err := e.output(ctx, "dnsmasq", "--version"); errors.Is(err, errors.ErrUnsupported) {
		return unknown(err)
	} else if err != nil {
		d := e.distribution()
		return fail("libvirt needs dnsmasq for DHCP and DNS, and it is missing or broken: %v", err).
			remedy("%s", d.installCommand(d.dnsmasq))
	}
	if e.known().networkRuns() {
		return pass("dnsmasq is installed, and the cluster's network has started")
	}
	// A dnsmasq that libvirt is starting for another network holds port 67 on all devices for a moment. So report port 67 only if it
	// stays in use.
	var protocol, address string
	giveUp := time.Now().Add(portSettleTime)
	err := poll.Until(ctx, 50*time.Millisecond, func() (done bool, err error) {
		protocol, address, err = e.wildcardListener(ctx)
		return !strings.HasSuffix(address, ":67") || time.Now().After(giveUp), err
	})
	switch {
	case err != nil:
		return skip("dnsmasq is installed, but ports 53 and 67 cannot be examined: %v", err)
	case address != "":
		return e.portHeld(ctx, protocol, address)
	}
	return pass("dnsmasq is installed, and ports 53 and 67 are free for it")
}

// wildcardListener returns a socket that listens on port 53 or 67 of every address, or empty strings. It uses ss because /proc/net
// does not show whether a socket is tied to one device or to IPv6.
func (e *checker) wildcardListener(ctx context.Context) (protocol, address string, err error) {
	sockets, err := e.output(ctx, "ss", "-Hlntu")
	taken := []string{"0.0.0.0:53", "*:53", "0.0.0.0:67", "*:67"}
	for line := range strings.Lines(sockets) {
		columns := strings.Fields(line)
		if len(columns) > 4 && slices.Contains(taken, columns[4]) && (columns[0] == "udp" || strings.HasSuffix(columns[4], ":53")) {
			return columns[0], columns[4], nil
		}
	}
	return "", "", err
}

func (e *checker) portHeld(ctx context.Context, protocol, address string) Result {
	_, port, _ := strings.Cut(address, ":")
	holder := "another server"
	remedy := fmt.Sprintf("find it with `sudo ss -lntup sport = :%s`, then stop it or bind it to its own addresses", port)
	for line := range strings.Lines(e.answer(ctx, "ss", "-Hlntup", "sport", "=", ":"+port)) {
		if match := socketOwner.FindStringSubmatch(line); match != nil && slices.Contains(strings.Fields(line), address) {
			holder = match[1]
		}
	}
	if holder == "dnsmasq" {
		remedy = `printf 'bind-interfaces\nlisten-address=127.0.0.1\n' | sudo tee /etc/dnsmasq.d/bind.conf && sudo systemctl ` +
			`restart dnsmasq`
	}
	return fail("%s holds %s port %s on all addresses, so libvirt's dnsmasq cannot start", holder, strings.ToUpper(protocol), port).
		remedy("%s", remedy)
}
