package machine

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// ErrStrayProcess matches the error of CheckProcesses.
var ErrStrayProcess = errors.New("a QEMU process runs that libvirt does not know of")

// findCommandLines lists the command lines in /proc of which one argument is a line of its input.
const findCommandLines = `grep -lsazxF -f - /proc/[0-9]*/cmdline || true`

// CheckProcesses fails if QEMU runs for a domain that libvirt calls stopped. A daemon that crashes as a block job
// starts cannot read its own status file afterwards, and drops the domain. A host that hides its processes passes.
func CheckProcesses(ctx context.Context, libvirt Domains, h host.Host, rec *record.State) error {
	names := rec.MachineNames()
	if rec.Merging {
		names = append(names, Helpers(rec)...)
	}
	stopped, err := stoppedDomains(ctx, libvirt, rec, names)
	if err != nil || len(stopped) == 0 {
		return err
	}
	var uuids strings.Builder
	for _, domain := range stopped {
		uuids.WriteString(domain.UUID.String() + "\n")
	}
	files, _ := h.Run(ctx, host.Command{Args: []string{"sh", "-c", findCommandLines}, Stdin: []byte(uuids.String())})
	var domains, pids []string
	for _, file := range strings.Fields(string(files)) {
		commandLine := host.Text(ctx, h, file)
		for _, domain := range stopped {
			if strings.Contains(commandLine, "\x00-uuid\x00"+domain.UUID.String()) {
				domains, pids = append(domains, domain.Name), append(pids, path.Base(path.Dir(file)))
			}
		}
	}
	if len(pids) == 0 {
		return context.Cause(ctx)
	}
	return fault.Mark(fault.New("QEMU still runs for %s, but libvirt has lost track of it, as it can when its daemon crashes",
		strings.Join(domains, ", ")).
		Remedy("shut the guest down from inside, or run `sudo kill %s` on the libvirt host", strings.Join(pids, " ")), ErrStrayProcess)
}

func stoppedDomains(ctx context.Context, libvirt Domains, rec *record.State, names []string) ([]hypervisor.Domain, error) {
	domains, err := parallel.Map(names, func(name string) (hypervisor.Domain, error) {
		status, err := libvirt.DomainStatus(ctx, rec.Domain(name))
		if err != nil || status.Active() {
			return hypervisor.Domain{}, err
		}
		return rec.Domain(name), nil
	})
	return slices.DeleteFunc(domains, func(domain hypervisor.Domain) bool { return domain == hypervisor.Domain{} }), err
}
