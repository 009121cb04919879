package network

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/hostchange"
)

var nssResolveLine = regexp.MustCompile(`(?m)^hosts:[^#\n]*\sresolve\b`)

// usesResolved is true when lookups reach systemd-resolved, by its stub or by
// its NSS module. That it is installed, or even running, is not enough.
func usesResolved(ctx context.Context, h host.Host) bool {
	if slices.Contains([]string{"127.0.0.53", "127.0.0.54"}, firstNameserver(ctx, h).String()) {
		return true
	}
	_, err := h.Stat(ctx, "/run/systemd/resolve/io.systemd.Resolve")
	return err == nil && nssResolveLine.MatchString(host.Text(ctx, h, "/etc/nsswitch.conf"))
}

// resolvedSetup routes the domain by the bridge's link. A DNS= line in
// resolved.conf.d would be global, and would draw every other name to the
// cluster's dnsmasq too. A link's settings go with the bridge, so a libvirt
// hook makes them again whenever the network starts.
func resolvedSetup(ctx context.Context, h host.Host, plan cluster.Plan) hostchange.Change {
	bridge := plan.Network.Bridge
	route := []hostchange.Command{
		{"resolvectl", "domain", bridge, "~" + plan.Domain},
		{"resolvectl", "dnssec", bridge, "no"},
		{"resolvectl", "dnsovertls", bridge, "no"},
		{"resolvectl", "dns", bridge, plan.Network.Gateway().String()},
	}
	var hook strings.Builder
	fmt.Fprintf(&hook, "#!/bin/sh\n%s[ \"$1 $2\" = %s ] || exit 0\n", header(plan), hostchange.Command{plan.Network.Name + " started"})
	for _, command := range route {
		fmt.Fprintln(&hook, command)
	}
	hook.WriteString("# A hook that fails stops the network from starting.\nexit 0\n")

	device := path.Join("/sys/class/net", bridge)
	setup := hostchange.Change{
		File:   &hostchange.File{Path: "/etc/libvirt/hooks/network.d/virtshift-" + plan.Name, Content: hook.String(), Mode: 0o755},
		Do:     rescanHooks(ctx, h),
		Undo:   []hostchange.Command{{"resolvectl", "revert", bridge}},
		UndoIf: hostchange.Command{"test", "-e", device},
	}
	if _, err := h.Stat(ctx, device); err == nil {
		setup.Do = append(setup.Do, route...)
	}
	return setup
}

// rescanHooks signals the running daemon, which looks for hooks only when it starts or reloads.
func rescanHooks(ctx context.Context, h host.Host) []hostchange.Command {
	for _, daemon := range []string{"virtnetworkd", "libvirtd"} {
		pid := strings.TrimSpace(host.Text(ctx, h, "/run/"+daemon+".pid"))
		if pid != "" && host.Text(ctx, h, "/proc/"+pid+"/comm") == daemon+"\n" {
			return []hostchange.Command{{"kill", "-HUP", pid}}
		}
	}
	return nil
}
