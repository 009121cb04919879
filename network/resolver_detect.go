package network

import (
	"cmp"
	"context"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/hostchange"
)

const networkManagerDropIns = "/etc/NetworkManager/dnsmasq.d"

var (
	nameserverLine = regexp.MustCompile(`(?m)^nameserver[ \t]+([^\s#;]+)`)
	nssResolveLine = regexp.MustCompile(`(?m)^hosts:[^#\n]*\sresolve\b`)
)

// Nameservers lists the servers of the host's resolv.conf, to which libvirt's
// dnsmasq forwards the guests' questions.
func Nameservers(ctx context.Context, h host.Host) []netip.Addr {
	var servers []netip.Addr
	for _, match := range nameserverLine.FindAllStringSubmatch(readText(ctx, h, "/etc/resolv.conf"), -1) {
		if server, err := netip.ParseAddr(match[1]); err == nil {
			servers = append(servers, server)
		}
	}
	return servers
}

// firstNameserver follows the C library, which asks localhost when no server is listed.
func firstNameserver(ctx context.Context, h host.Host) netip.Addr {
	return append(Nameservers(ctx, h), netip.AddrFrom4([4]byte{127, 0, 0, 1}))[0]
}

// usesResolved is true when lookups reach systemd-resolved, by its stub or by
// its NSS module. That it is installed, or even running, is not enough.
func usesResolved(ctx context.Context, h host.Host) bool {
	if slices.Contains([]string{"127.0.0.53", "127.0.0.54"}, firstNameserver(ctx, h).String()) {
		return true
	}
	_, err := h.Stat(ctx, "/run/systemd/resolve/io.systemd.Resolve")
	return err == nil && nssResolveLine.MatchString(readText(ctx, h, "/etc/nsswitch.conf"))
}

type dnsmasqServer struct {
	name      string
	dropInDir string
	// reload restarts dnsmasq, which does not read its options again on SIGHUP.
	reload hostchange.Command
}

// servingDNSMasq finds the running dnsmasq that resolv.conf points at, if it reads a drop-in directory.
func servingDNSMasq(ctx context.Context, h host.Host) (dnsmasqServer, bool) {
	nameserver := firstNameserver(ctx, h)
	entries, _ := h.ReadDir(ctx, "/proc") // With no processes to see, /etc/hosts still works.
	var found dnsmasqServer
	for _, pid := range entries {
		if pid[0] > '9' || readText(ctx, h, "/proc/"+pid+"/comm") != "dnsmasq\n" {
			continue
		}
		options := dnsmasqOptions(ctx, h, strings.Split(readText(ctx, h, "/proc/"+pid+"/cmdline"), "\x00"))
		dirs := options["conf-dir"]
		named := slices.Contains(options["listen-address"], nameserver.String())
		everywhere := len(options["listen-address"]) == 0 && !slices.Contains(options["except-interface"], "lo")
		switch {
		case len(dirs) == 0 || !ownedByRoot(ctx, h, dirs[0]):
		case named && dirs[0] == networkManagerDropIns:
			return dnsmasqServer{"NetworkManager's dnsmasq", dirs[0], hostchange.Command{"systemctl", "reload", "NetworkManager"}}, true
		case named || everywhere && nameserver.IsLoopback():
			found = dnsmasqServer{"dnsmasq", dirs[0], hostchange.Command{"systemctl", "restart", "dnsmasq"}}
		}
	}
	return found, found.name != ""
}

// ownedByRoot keeps another user's process, whatever it calls itself, from choosing where root writes.
func ownedByRoot(ctx context.Context, h host.Host, dir string) bool {
	info, err := h.Stat(ctx, dir)
	return err == nil && path.IsAbs(dir) && info.UID == 0 && info.Mode&0o002 == 0
}

// dnsmasqOptions gives the comma-separated values of each long option, from
// the command line and then from the configuration file.
func dnsmasqOptions(ctx context.Context, h host.Host, args []string) map[string][]string {
	longNames := map[string]string{"-7": "conf-dir", "-C": "conf-file", "-a": "listen-address", "-I": "except-interface"}
	options := map[string][]string{}
	add := func(name, value string) {
		options[name] = append(options[name], strings.Split(strings.TrimSpace(value), ",")...)
	}
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		add(cmp.Or(longNames[name], strings.TrimPrefix(name, "--")), value)
	}
	for line := range strings.Lines(readText(ctx, h, append(options["conf-file"], "/etc/dnsmasq.conf")[0])) {
		if name, value, ok := strings.Cut(line, "="); ok {
			add(strings.TrimSpace(name), value)
		}
	}
	return options
}

// readText is empty for a file that cannot be read.
func readText(ctx context.Context, h host.Host, file string) string {
	data, _ := h.ReadFile(ctx, file)
	return string(data)
}
