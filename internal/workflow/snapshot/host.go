package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
)

// describeHost reads what saved memory depends on. Whatever cannot be read stays empty.
// Under emulation a guest sees nothing of the host's CPU or kernel.
func describeHost(ctx context.Context, c converge.Cluster) (described record.Host, err error) {
	version, err := c.Libvirt.QEMUVersion(ctx)
	if err != nil {
		return described, err
	}
	if !c.Record.State().Emulated {
		described = describeCPU(host.Text(ctx, c.Host, "/proc/cpuinfo"))
		described.Kernel = strings.TrimSpace(host.Text(ctx, c.Host, "/proc/sys/kernel/osrelease"))
	}
	described.QEMU = version.String()
	return described, nil
}

// describeCPU goes by the first processor in /proc/cpuinfo, whose keys differ between x86 and arm64.
func describeCPU(cpuinfo string) record.Host {
	fields := procFields(cpuinfo)
	described := record.Host{CPU: fields["model name"], Microcode: fields["microcode"]}
	if described.CPU == "" {
		described.CPU = strings.TrimSpace(fields["CPU implementer"] + " " + fields["CPU part"])
	}
	if flags := fields["flags"] + fields["Features"]; flags != "" {
		described.CPUFlags = fmt.Sprintf("%.4x", sha256.Sum256([]byte(flags)))
	}
	return described
}

// procFields reads lines of the form "key: value", and keeps the first value of each key.
func procFields(text string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		if key = strings.TrimSpace(key); fields[key] == "" {
			fields[key] = strings.TrimSpace(value)
		}
	}
	return fields
}

// HostChanges says how the host differs from the host that saved a snapshot's memory. It is empty if no difference is known.
// Nodes have the host's own CPU, and libvirt warns that such a guest may hang or crash when it resumes after any of these changes.
func HostChanges(ctx context.Context, c converge.Cluster, snapshot record.Snapshot) (string, error) {
	if !HasMemory(snapshot) {
		return "", nil
	}
	now, err := describeHost(ctx, c)
	return describeHostChanges(snapshot.Host, now), err
}

func describeHostChanges(then, now record.Host) string {
	var changes []string
	for _, part := range []struct{ name, then, now string }{
		{"CPU", then.CPU, now.CPU},
		{"microcode", then.Microcode, now.Microcode},
		{"kernel", then.Kernel, now.Kernel},
		{"QEMU", then.QEMU, now.QEMU},
		{"the digest of the CPU's flags", then.CPUFlags, now.CPUFlags},
	} {
		if part.then != "" && part.now != "" && part.then != part.now {
			changes = append(changes, fmt.Sprintf("%s from %s to %s", part.name, part.then, part.now))
		}
	}
	return strings.Join(changes, ", ")
}
