package preflight

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/network"
)

// lookupPatience is short because up waits for it, and no answer is only a warning.
const lookupPatience = 750 * time.Millisecond

func (e *exam) hostDNS(ctx context.Context) Result {
	switch {
	case e.Assumed:
		return skip("there is no config to name a cluster")
	case e.Host.Remote():
		return skip("the cluster is on another machine; oc reaches it by the proxy that `virtshift env` sets up")
	}
	// up reaches nodes by their addresses, so nothing here stops it.
	return e.resolution(ctx).onlyWarnIf(e.Stage != "")
}

func (e *exam) resolution(ctx context.Context) Result {
	resolver, setup := network.HostResolver(ctx, e.Host, e.Plan)
	const mend = "virtshift preflight --fix --only host-dns"
	if number, line := e.staleHostsLine(ctx); number > 0 {
		return fail("line %d of /etc/hosts is not where the cluster is: %s", number, line).remedy("sudo sed -i %dd /etc/hosts", number)
	}
	present := e.text(ctx, setup.File.Path)
	configured := strings.Contains(present, setup.File.Content)
	switch {
	case !configured && setup.File.IsIn(present):
		return warn("the cluster's entry in %s is out of date", setup.File.Path).remedy("%s, which writes it again", mend).fix(setup)
	case configured && !e.known().networkRuns():
		return pass("%s is set up for %s, and will answer when the cluster runs", resolver, e.Plan.Domain)
	}
	for _, name := range []string{"api." + e.Plan.Domain, "console-openshift-console.apps." + e.Plan.Domain} {
		address, found := e.lookUp(ctx, name)
		switch {
		case found && e.expected(name, address):
		case found:
			return fail("%s resolves to %s, outside the machine network %s: a public wildcard or an old record answers for it", name, address, e.Plan.Network.CIDR).
				remedy("%s, which sets up %s to ask the cluster instead", mend, resolver).fix(setup)
		case configured:
			return warn("%s is set up in %s, but %s does not resolve", resolver, setup.File.Path, name).remedy("%s, which applies it again", mend).fix(setup)
		default:
			return warn("this host does not resolve %s yet; up does not need it, but oc and the browser do%s", name, e.resolutionHints(ctx, resolver, setup.File.Path)).
				remedy("%s, which sets up %s", mend, resolver).fix(setup)
		}
	}
	return pass("this host resolves api and *.apps of %s", e.Plan.Domain)
}

// expected allows any address for a wildcard that the user's own dnsmasq option answers.
func (e *exam) expected(name string, address netip.Addr) bool {
	return e.Plan.Network.CIDR.Contains(address) || strings.HasSuffix(name, ".apps."+e.Plan.Domain) && !e.Plan.OwnsWildcard()
}

// lookUp asks the C library, as oc and the browser do.
func (e *exam) lookUp(ctx context.Context, name string) (netip.Addr, bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	// Unlike ahostsv4, this answers on a host whose only IPv4 address is its loopback.
	for line := range strings.Lines(e.answer(ctx, "getent", "hosts", name)) {
		first, _, _ := strings.Cut(line, " ")
		if address, err := netip.ParseAddr(first); err == nil {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// staleHostsLine finds a line of the user's that gives api, or a node, an address that it does not have.
func (e *exam) staleHostsLine(ctx context.Context) (number int, line string) {
	ours := false
	for i, line := range strings.Split(e.text(ctx, "/etc/hosts"), "\n") {
		entry, comment, _ := strings.Cut(line, "#")
		if strings.HasSuffix(comment, " virtshift "+e.Plan.Name) {
			ours = strings.HasPrefix(comment, " BEGIN")
		}
		words := strings.Fields(strings.ToLower(entry))
		if ours || len(words) < 2 {
			continue
		}
		for _, name := range words[1:] {
			if strings.HasSuffix(name, ".apps."+e.Plan.Domain) {
				name = "*.apps." + e.Plan.Domain
			}
			planned := slices.ContainsFunc(e.Plan.Records, func(r cluster.Record) bool { return r.Name == name })
			if planned && !slices.Contains(e.Plan.Records, cluster.Record{Type: "A", Name: name, Value: words[0]}) {
				return i + 1, strings.Join(words, " ")
			}
		}
	}
	return 0, ""
}

func (e *exam) resolutionHints(ctx context.Context, resolver, ownFile string) string {
	var hints string
	for _, dir := range []string{"/etc/NetworkManager/dnsmasq.d", "/etc/dnsmasq.d"} {
		names, _ := e.Host.ReadDir(ctx, dir) // Most hosts have neither.
		for _, name := range names {
			if dir != path.Dir(ownFile) && strings.Contains(e.text(ctx, path.Join(dir, name)), "server=/"+e.Plan.Domain+"/") {
				hints += fmt.Sprintf("; %s/%s is for a dnsmasq that is not serving, since this host uses %s", dir, name, resolver)
			}
		}
	}
	if strings.HasSuffix(e.Plan.Domain, ".local") {
		hints += "; mDNS takes names under .local on many hosts, so another baseDomain is safer"
	}
	return hints
}
