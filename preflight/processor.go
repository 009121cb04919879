package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
)

// levelFlags are what /proc/cpuinfo shows for the features that each x86-64 level adds.
var levelFlags = map[int][]string{
	2: {"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"},
	3: {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"},
}

func (e *exam) processors(ctx context.Context) (flags []string, count int, err error) {
	data, err := e.Host.ReadFile(ctx, "/proc/cpuinfo")
	return strings.Fields(field(string(data), "flags", ":")), countProcessors(string(data)), err
}

func countProcessors(cpuinfo string) int { return strings.Count("\n"+cpuinfo, "\nprocessor") }

func (e *exam) virtualization(ctx context.Context) Result {
	result := pass("guests are emulated, as asked, which is far too slow for real OpenShift")
	if e.Spec.Accelerator != cluster.AcceleratorEmulation {
		result = e.kvm(ctx)
	}
	if result.Status == Fail || slices.ContainsFunc(qemuPrograms, func(path string) bool { return e.exists(ctx, path) }) {
		return result
	}
	// With libvirt down, its own check names the packages.
	if support, err := e.guestSupport(); err == nil && len(support.domainTypes) == 0 {
		d := e.distribution()
		return fail("libvirt finds no QEMU for x86_64 guests").remedy("%s", d.installCommand(d.qemu))
	}
	return result
}

func (e *exam) kvm(ctx context.Context) Result {
	const orEmulate = "; for tests with small guests, set `accelerator: emulation` in virtshift.yaml"
	flags, _, err := e.processors(ctx)
	if err != nil {
		return unknown(err)
	}
	module := "kvm_intel"
	if slices.Contains(flags, "svm") {
		module = "kvm_amd"
	}
	// /dev/kvm can exist, and open, on a CPU where every guest dies at once.
	capable := slices.Contains(flags, "vmx") || slices.Contains(flags, "svm")
	switch {
	case len(flags) == 0:
		return skip("the CPU is not an x86 one; see the cpu check")
	case !capable && slices.Contains(flags, "hypervisor"):
		return fail("the CPU has neither vmx nor svm: the host is itself a virtual machine, and nested virtualisation is off").
			remedy("on the outer hypervisor, load kvm_intel or kvm_amd with nested=1 and pass the host CPU through" + orEmulate)
	case !capable:
		return fail("the CPU has neither vmx nor svm").remedy("turn on VT-x or AMD-V (SVM) in the firmware settings" + orEmulate)
	}
	device, err := e.Host.Stat(ctx, "/dev/kvm")
	if err != nil {
		return fail("/dev/kvm is missing").remedy("sudo modprobe %s; if that fails, turn on VT-x or AMD-V (SVM) in the firmware settings", module)
	}
	if qemu, err := e.qemuAccount(ctx); err == nil && !e.permits(ctx, qemu, "/dev/kvm", device, readWrite) {
		support, _ := e.guestSupport() // With no answer, the mode decides.
		return fail("QEMU runs as user %s, which may not open /dev/kvm (mode %o)", qemu.uid, device.Mode.Perm()).
			remedy("sudo chgrp kvm /dev/kvm && sudo chmod 660 /dev/kvm").onlyWarnIf(slices.Contains(support.domainTypes, "kvm"))
	}
	return pass("KVM is available")
}

func (e *exam) cpu(ctx context.Context) Result {
	flags, count, err := e.processors(ctx)
	if err != nil {
		return unknown(err)
	}
	if e.Spec.Accelerator != cluster.AcceleratorEmulation {
		if !slices.Contains(flags, "lm") {
			return fail("the host's architecture is not x86_64, the only one that virtshift runs").
				remedy("use an x86_64 host: virtshift --connect qemu+ssh://USER@HOST/system")
		}
		release := e.release()
		needed := levelNeeded(release, e.Spec.OSImageStream)
		for level := 2; level <= needed; level++ {
			missing := slices.DeleteFunc(slices.Clone(levelFlags[level]), func(flag string) bool { return slices.Contains(flags, flag) })
			if len(missing) == 0 {
				continue
			}
			const remedy = "use a newer CPU or an older release; if the host is a virtual machine, pass the real CPU through to it"
			if e.Spec.OSImageStream != "" {
				return fail("the CPU lacks %s, and osImageStream %s needs x86-64-v%d", strings.Join(missing, ", "), e.Spec.OSImageStream, needed).remedy(remedy)
			}
			if release.Major == 0 {
				return warn("the CPU lacks %s, so it is below x86-64-v2, which releases from 4.13 need", strings.Join(missing, ", ")).remedy(remedy)
			}
			return fail("the CPU lacks %s, and %s needs x86-64-v%d", strings.Join(missing, ", "), release, needed).remedy(remedy)
		}
	}
	for _, node := range e.Plan.Nodes {
		if _, made := e.known().ourDomain(e.Plan.DomainName(node)); node.CPUs > count && !made {
			return fail("%s has %d vCPUs and the host has %d CPUs", node.Name, node.CPUs, count).
				remedy("set `%s: {cpus: %d}` in virtshift.yaml, and likewise for any other role above that", node.Role, count).onlyWarnIf(e.Assumed)
		}
	}
	return pass("%d CPUs", count)
}

// levelNeeded follows the base system: EL9 needs v2 and EL10 needs v3.
func levelNeeded(release cluster.Release, stream string) int {
	switch {
	case strings.HasSuffix(stream, "-10"):
		return 3
	case strings.HasSuffix(stream, "-9"):
		return 2
	case release.Major >= 5, release.Major == 4 && release.OKD && release.Minor >= 20:
		return 3
	case release.AtLeast(4, 13):
		return 2
	}
	return 1
}
