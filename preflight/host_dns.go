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
	"github.com/virtshift/virtshift/internal/host/hostchange"
	"github.com/virtshift/virtshift/internal/host/hostdns"
)

// lookupTimeout is short because up waits for it, and no answer is only a warning.
const lookupTimeout = 750 * time.Millisecond

const mendHostDNS = "virtshift preflight --fix --only host-dns"

func (e *checker) hostDNS(ctx context.Context) Result {
	hooks := e.unsafeHooks(ctx)
	switch {
	case len(hooks) > 0:
		return fail("SELinux does not let libvirt run the hook %s, and while it is there no libvirt network on this host can start", hooks[0].File.Path).
			remedy("%s, which removes it", mendHostDNS).fix(hooks...).onlyWarnIf(!e.selinuxEnforces(ctx))
	case e.Assumed:
		return skip("there is no config to name a cluster")
	case e.Host.Remote():
		return skip("the cluster is on another machine; oc reaches it by the proxy that `virtshift env` sets up")
	}
	// up reaches nodes by their addresses, so nothing here stops it.
	return e.resolution(ctx).onlyWarnIf(e.Stage != "")
}

// unsafeHooks gives the changes that remove the hooks which an earlier release wrote under SELinux, for any cluster.
func (e *checker) unsafeHooks(ctx context.Context) (removals []hostchange.Change) {
	if hostdns.HooksAreSafe(ctx, e.Host) {
		return nil
	}
	recorded, _ := hostdns.Recorded(ctx, e.Host)
	for _, c := range recorded {
		if hostdns.IsHook(c) {
			removals = append(removals, c.Reversed())
		}
	}
	return removals
}

func (e *checker) resolution(ctx context.Context) Result {
	if number, line := e.staleHostsLine(ctx); number > 0 {
		return fail("line %d of /etc/hosts is not where the cluster is: %s", number, line).remedy("sudo sed -i %dd /etc/hosts", number)
	}
	resolver := hostdns.Find(ctx, e.Host, e.Plan, e.known().version.RegistersDomains() && !e.known().domainUnregistered)
	setup, state := resolver.Setup, resolver.State(ctx, e.Host)
	switch stopped := !e.known().networkRuns(); {
	case state == hostdns.Outdated:
		return warn("the cluster's entry in %s is out of date", setup.File.Path).remedy("%s, which writes it again", mendHostDNS).fix(setup)
	case stopped && resolver.Automatic:
		return pass("libvirt routes %s in %s whenever the cluster's network starts", e.Plan.Domain, resolver.Name)
	case stopped && state == hostdns.Current && resolver.HasWildcard():
		return pass("%s is set up for %s, and will answer when the cluster runs", resolver.Name, e.Plan.Domain)
	}
	for _, name := range []string{"api." + e.Plan.Domain, "console-openshift-console.apps." + e.Plan.Domain} {
		address, found := e.lookUp(ctx, name)
		switch {
		case found && e.expected(name, address):
		case found:
			return fail("%s resolves to %s, outside the machine network %s: a public wildcard or an old record answers for it", name, address, e.Plan.Network.CIDR).
				remedy("%s, which sets up %s to ask the cluster instead", mendHostDNS, resolver.Name).fix(setup)
		case state == hostdns.Current:
			return warn("%s should answer for the cluster, but %s does not resolve", resolver.Name, name).remedy("%s, which sets it up again", mendHostDNS).fix(setup)
		default:
			return warn("this host does not resolve %s yet; up does not need it, but oc and the browser do%s", name, e.resolutionHints(ctx, resolver.Name, setup.File.Path)).
				remedy("%s, which sets up %s", mendHostDNS, resolver.Name).fix(setup)
		}
	}
	return e.wildcardResolution(ctx)
}

// wildcardResolution asks for a route that no list of names has.
func (e *checker) wildcardResolution(ctx context.Context) Result {
	name := "virtshift-probe.apps." + e.Plan.Domain
	if address, found := e.lookUp(ctx, name); found && e.expected(name, address) {
		return pass("this host resolves api and *.apps of %s", e.Plan.Domain)
	}
	return pass("this host resolves api and the console of %s, but not your own routes: /etc/hosts has no wildcards, so add a line for each", e.Plan.Domain)
}

// expected allows any address for a wildcard that the user's own dnsmasq option answers.
func (e *checker) expected(name string, address netip.Addr) bool {
	return e.Plan.Network.Contains(address) || strings.HasSuffix(name, ".apps."+e.Plan.Domain) && !e.Plan.OwnsWildcard()
}

// lookUp asks the C library, as oc and the browser do.
func (e *checker) lookUp(ctx context.Context, name string) (netip.Addr, bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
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
func (e *checker) staleHostsLine(ctx context.Context) (number int, line string) {
	// A line cannot follow the routers, so it may name any node where a router can run.
	records := slices.Concat(e.Plan.Records, e.Plan.WithRoutersOn(nil).Records)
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
		address, _ := netip.ParseAddr(words[0])
		for _, name := range words[1:] {
			if strings.HasSuffix(name, ".apps."+e.Plan.Domain) {
				name = "*.apps." + e.Plan.Domain
			}
			planned := slices.ContainsFunc(records, func(r cluster.Record) bool { return r.Name == name })
			if planned && !slices.Contains(records, cluster.AddressRecord(name, address)) {
				return i + 1, strings.Join(words, " ")
			}
		}
	}
	return 0, ""
}

func (e *checker) resolutionHints(ctx context.Context, resolver, ownFile string) string {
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
