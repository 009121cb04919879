package service

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"path"
	"runtime/debug"
	"strings"

	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/host/hostchange"
)

// The packages install these two as they are.
var (
	//go:embed virtshift.service
	unit string
	//go:embed virtshift.sysusers
	account string
)

const (
	unitName      = "virtshift.service"
	packagedUnit  = "/usr/lib/systemd/system/virtshift.service"
	ownUnit       = "/etc/systemd/system/virtshift.service"
	groupRulePath = polkitRules + "50-virtshift-service.rules"
	// ownProgram is a copy, since the user's may be in a home directory, from which SELinux lets systemd run nothing.
	ownProgram   = "/usr/local/sbin/virtshift-service"
	programDraft = ownProgram + ".new"
	header       = "# Written by virtshift; `virtshift preflight --undo` removes it.\n"
)

type commands = []hostchange.Command

// IsInstalled reports whether a host has the unit.
func IsInstalled(ctx context.Context, h host.Host) bool {
	return host.Text(ctx, h, packagedUnit)+host.Text(ctx, h, ownUnit) != ""
}

// runsOwnCopy reports whether the unit runs the copy of the program that preflight makes, and not a package's.
func runsOwnCopy(ctx context.Context, h host.Host) bool {
	return strings.Contains(host.Text(ctx, h, ownUnit), ownProgram)
}

// LacksProgram reports whether the unit's copy of the program is missing.
func LacksProgram(ctx context.Context, h host.Host) bool {
	_, err := h.Stat(ctx, ownProgram)
	return errors.Is(err, os.ErrNotExist) && runsOwnCopy(ctx, h)
}

// thisProgram is the running one, unless that only uses virtshift as a library.
func thisProgram() (string, error) {
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasSuffix(build.Path, "/cmd/virtshift") {
		return os.Executable()
	}
	return exec.LookPath("virtshift")
}

// copyOf has root read the program from standard input, since root may not be able to read a home directory on NFS.
func copyOf(program string) hostchange.Change {
	return hostchange.Change{
		Input: program,
		Do: commands{
			{"sh", "-c", "mkdir -p " + path.Dir(ownProgram) + " && cat >" + programDraft},
			{"chmod", "755", programDraft}, {"sync", programDraft}, {"mv", "-f", programDraft, ownProgram},
		},
		Undo: commands{{"rm", "-f", ownProgram, programDraft}},
	}
}

// Renewal replaces the unit's copy of the program with this program, and restarts the unit.
// It is empty if the two are the same, or if the copy is not this machine's to replace.
func Renewal(ctx context.Context, h host.Host) []hostchange.Change {
	program, err := thisProgram()
	if err != nil || h.Remote() || !runsOwnCopy(ctx, h) {
		return nil
	}
	if _, err := h.Run(ctx, host.Command{Args: []string{"cmp", "-s", program, ownProgram}}); err == nil {
		return nil
	}
	renewal := copyOf(program)
	renewal.Do = append(renewal.Do, hostchange.Command{"systemctl", "restart", unitName})
	return []hostchange.Change{renewal}
}

// Installation is what makes the service run under systemd. A remote host must have the unit already.
func Installation(ctx context.Context, h host.Host) ([]hostchange.Change, error) {
	start := hostchange.Change{
		File: &hostchange.File{Path: groupRulePath, Content: startRule(`subject.isInGroup("libvirt")`), Mode: 0o644},
		Do:   commands{{"systemd-sysusers"}, {"systemctl", "enable", "--now", unitName}},
		Undo: commands{{"systemctl", "disable", "--now", unitName}, hostchange.KeepServiceData},
	}
	if IsInstalled(ctx, h) {
		return append(Renewal(ctx, h), start), nil
	}
	program, err := thisProgram()
	reload := commands{{"systemctl", "daemon-reload"}}
	return []hostchange.Change{
		copyOf(program),
		{
			File: &hostchange.File{Path: "/etc/sysusers.d/virtshift.conf", Content: header + account, Mode: 0o644},
			Undo: commands{{"userdel", "virtshift"}}, UndoIf: hostchange.Command{"id", "virtshift"},
		},
		{
			File: &hostchange.File{Path: ownUnit, Content: header + strings.Replace(unit, "/usr/bin/virtshift", ownProgram, 1), Mode: 0o644},
			Do:   reload, Undo: reload,
		},
		start,
	}, err
}

// Enables reports whether a change is the one that turns the service on.
func Enables(c hostchange.Change) bool { return c.File != nil && c.File.Path == groupRulePath }
