package preflight

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/virtshift/virtshift/network"
)

const (
	// dnsPatience is for an answer that the cluster needs. It allows for one lost packet.
	dnsPatience = 4 * time.Second
	dnsResend   = time.Second
)

func (e *exam) upstreamDNS(context.Context) Result { return e.upstream() }

func (e *exam) askUpstream(ctx context.Context) Result {
	if _, err := e.Host.Stat(ctx, "/etc"); err != nil {
		return unknown(err)
	}
	name, needed := e.outsideName()
	inHosts := needed && slices.Contains(strings.Fields(e.text(ctx, "/etc/hosts")), name)
	harmless, patience := !needed || inHosts || e.uplink() == "", dnsPatience
	if harmless {
		patience = lookupPatience
	}
	const remedy = "put a DNS server that works in /etc/resolv.conf, or in what writes that file (`resolvectl status`, `nmcli device show`)"
	gateway := e.Plan.Network.Gateway()
	listed := network.Nameservers(ctx, e.Host)
	servers := slices.DeleteFunc(slices.Clone(listed), func(server netip.Addr) bool { return server == gateway })
	switch {
	case len(listed) == 0:
		return fail("/etc/resolv.conf names no server to forward the guests' questions to").remedy(remedy).onlyWarnIf(harmless)
	case len(servers) == 0:
		return fail("/etc/resolv.conf names only %s, the cluster's own dnsmasq, so the guests' questions loop back", gateway).remedy(remedy).onlyWarnIf(harmless)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch records, err := e.ask(ctx, servers, name, dns.TypeA); {
	case err != nil:
		return fail("guests will resolve no outside name: %v", err).remedy(remedy).onlyWarnIf(harmless)
	case len(records) == 0 && inHosts:
		return warn("%s is only in the host's /etc/hosts, which guests do not see", name).remedy("add it to the DNS server that /etc/resolv.conf names")
	}
	return pass("the host's resolver answers")
}

// outsideName is the first name that a node looks up beyond its cluster: its proxy, mirror or registry.
func (e *exam) outsideName() (name string, needed bool) {
	var first string
	if proxy, err := url.Parse(string(e.Spec.Proxy.HTTPS)); err == nil && proxy.Host != "" {
		first = proxy.Host
	} else if image := e.release().Image; image != "" {
		first, _, _ = strings.Cut(e.sources(image)[0], "/")
	}
	name = (&url.URL{Host: first}).Hostname()
	if _, err := netip.ParseAddr(name); name == "" || err == nil || name == "localhost" {
		return "quay.io", false
	}
	return name, true
}

// ask puts a question to all servers at once, and returns the first real answer, which may be "no such name".
func (e *exam) ask(ctx context.Context, servers []netip.Addr, name string, kind uint16) ([]dns.RR, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type reply struct {
		records []dns.RR
		err     error
	}
	replies := make(chan reply, len(servers))
	for _, server := range servers {
		go func() {
			records, err := e.askServer(ctx, server, name, kind)
			replies <- reply{records, err}
		}()
	}
	var failures []string
	for range servers {
		r := <-replies
		if r.err == nil {
			return r.records, nil
		}
		failures = append(failures, r.err.Error())
	}
	return nil, fmt.Errorf("asking for %s: %s", name, strings.Join(failures, "; "))
}

func (e *exam) askServer(ctx context.Context, server netip.Addr, name string, kind uint16) ([]dns.RR, error) {
	address := netip.AddrPortFrom(server, 53).String()
	conn, err := e.Host.Dial(ctx, "udp", address)
	if errors.Is(err, errors.ErrUnsupported) {
		conn, err = e.Host.Dial(ctx, "tcp", address)
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	question := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).SetEdns0(dns.DefaultMsgSize, false)
	client := dns.Client{Timeout: dnsResend}
	for {
		answer, _, err := client.ExchangeWithConn(question, &dns.Conn{Conn: conn})
		switch {
		case err == nil && (answer.Rcode == dns.RcodeSuccess || answer.Rcode == dns.RcodeNameError):
			return answer.Answer, nil
		case err == nil:
			return nil, fmt.Errorf("%s answers %s", server, dns.RcodeToString[answer.Rcode])
		case ctx.Err() != nil:
			return nil, fmt.Errorf("%s does not answer", server)
		case !isTimeout(err):
			return nil, err
		}
	}
}

func isTimeout(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout()
}
