package preflight

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/internal/hostchange"
)

// firewalldZone reads the zone's file where it can, since firewall-cmd takes half a second to start.
func (e *exam) firewalldZone(ctx context.Context) (result Result, closed bool) {
	if !e.exists(ctx, "/run/firewalld") || e.answer(ctx, "systemctl", "is-active", "firewalld") != "active" {
		return Result{}, false
	}
	zone := cmp.Or(e.text(ctx, "/etc/firewalld/zones/libvirt.xml"), e.text(ctx, "/usr/lib/firewalld/zones/libvirt.xml"))
	if zone == "" {
		d := e.distribution()
		return fail("firewalld runs and has no libvirt zone, so it blocks DHCP and DNS on the bridge").
			remedy("%s && sudo firewall-cmd --reload", d.installCommand(d.libvirt)), true
	}
	var missing []string
	var fixes []hostchange.Change
	for _, service := range []string{"dhcp", "dns"} {
		if strings.Contains(strings.ReplaceAll(zone, "'", `"`), `name="`+service+`"`) {
			continue
		}
		nowAndLater := func(verb string) []hostchange.Command {
			now := hostchange.Command{"firewall-cmd", "--zone=libvirt", "--" + verb + "-service=" + service}
			return []hostchange.Command{now, append(slices.Clone(now), "--permanent")}
		}
		missing = append(missing, service)
		fixes = append(fixes, hostchange.Change{Do: nowAndLater("add"), Undo: nowAndLater("remove")})
	}
	return fail("firewalld's libvirt zone does not allow %s", strings.Join(missing, " or ")).remedy("%s", commandsOf(fixes)).fix(fixes...), len(missing) > 0
}
