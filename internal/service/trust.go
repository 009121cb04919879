package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/host/hostchange"
)

const polkitRules = "/etc/polkit-1/rules.d/"

// startRule lets up and start revive the service with no sudo. Those whom it names can already become root through libvirt.
func startRule(subject string) string {
	return `// Written by virtshift; "virtshift preflight --undo" removes it.
polkit.addRule(function(action, subject) {
  if (action.id == "org.freedesktop.systemd1.manage-units" && action.lookup("unit") == "virtshift.service" &&
      action.lookup("verb") == "start" && ` + subject + `) {
    return polkit.Result.YES;
  }
});
`
}

// LibvirtRulePath is the polkit rule with which preflight lets one user manage guests.
func LibvirtRulePath(user string) string { return polkitRules + "10-virtshift-" + user + ".rules" }

// Admission lets a user who is not in group libvirt start the service and use it.
func Admission(user string) hostchange.Change {
	return hostchange.Change{File: &hostchange.File{
		Path: polkitRules + "50-virtshift-service-" + user + ".rules", Content: startRule(fmt.Sprintf("subject.user == %q", user)), Mode: 0o644,
	}}
}

// A peer is the process at the other end of a Unix socket.
type peer struct{ uid, pid int }

// isTrusted is true of root, our own user, the members of group libvirt, and those whom preflight has let in with a rule.
func isTrusted(ctx context.Context, conn net.Conn) bool {
	other, err := peerOf(conn)
	if err != nil {
		return false
	}
	if other.uid == 0 || other.uid == os.Getuid() {
		return true
	}
	// id also knows the users of a directory service, which a static program does not.
	id := func(option string) []string {
		answer, _ := host.Local{}.Run(ctx, host.Command{Args: []string{"id", option, strconv.Itoa(other.uid)}})
		return strings.Fields(string(answer))
	}
	return slices.Contains(id("-Gn"), "libvirt") || hasRule(ctx, strings.Join(id("-un"), " "))
}

// hasRule goes by the journal, which only root can write, since polkit's directory is usually closed to the service.
func hasRule(ctx context.Context, user string) bool {
	rules, _ := hostchange.Recorded(ctx, host.Local{}, func(c hostchange.Change) bool {
		if c.File == nil || c.File.Path != LibvirtRulePath(user) && c.File.Path != Admission(user).File.Path {
			return false
		}
		_, err := os.Stat(c.File.Path)
		return !errors.Is(err, fs.ErrNotExist)
	})
	return len(rules) > 0
}
