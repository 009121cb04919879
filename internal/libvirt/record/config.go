package record

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/arch"
)

// Config is the part of a Spec that shapes libvirt objects, before defaults
// bend to the host. Comparing two tells what the user has changed, whatever a
// scale or the host's free memory has done to the plan since.
type Config struct {
	BaseDomain     string
	Masters        int
	Workers        int
	Bootstrap      cluster.Size
	Master         cluster.Size
	Worker         cluster.Size
	Overrides      cluster.Overrides
	MachineNetwork netip.Prefix
	Bridge         string
	DNSMasqOptions []cluster.DNSMasqOption
	StoragePath    string
	// Image is a digest of the image's source, since a URL may hold a password.
	Image string
	// Release is the file's, whatever a flag said.
	Release string
}

// ConfigOf takes a Config from a Spec.
func ConfigOf(spec *cluster.Spec) Config {
	return Config{
		BaseDomain: spec.BaseDomain, Masters: spec.Masters, Workers: spec.Workers,
		Bootstrap: spec.Bootstrap, Master: spec.Master, Worker: spec.Worker, Overrides: spec.Overrides,
		MachineNetwork: spec.MachineNetwork, Bridge: spec.Bridge, DNSMasqOptions: spec.DNSMasqOptions,
		StoragePath: spec.StoragePath, Release: spec.Release, Image: imageDigest(spec.Image.Source),
	}
}

func imageDigest(source string) string {
	if source == "" {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(source)))
}

// MoveTo records that the cluster's directory, which holds spec, is now at another path. A relative image.source moves with it.
func (r *State) MoveTo(dir string, spec *cluster.Spec) {
	if spec != nil && r.Config.Image == imageDigest(spec.ImageSourceIn(r.Dir)) {
		r.Config.Image = imageDigest(spec.Image.Source)
	}
	r.Dir = dir
}

// Conflicts lists what spec changes that a live cluster cannot follow. The
// number of workers is not among them, nor is a resize that loses nothing.
func (r *State) Conflicts(spec *cluster.Spec) []string {
	was, now := r.Config, ConfigOf(spec)
	var conflicts []string
	compare := func(field string, was, now any) {
		if fmt.Sprint(was) != fmt.Sprint(now) {
			conflicts = append(conflicts, fmt.Sprintf("%s: was %v, now %v", field, was, now))
		}
	}
	compareSize := func(role string, was, now cluster.Size) {
		compare(role+".cpus", was.CPUs, now.CPUs)
		compare(role+".memory", fmt.Sprint(was.MemoryMiB, "MiB"), fmt.Sprint(now.MemoryMiB, "MiB"))
		compare(role+".disk", fmt.Sprint(was.DiskGiB, "GiB"), fmt.Sprint(now.DiskGiB, "GiB"))
	}
	compare("baseDomain", was.BaseDomain, now.BaseDomain)
	compare("master.count (controlPlane.replicas)", was.Masters, now.Masters)
	if !r.Bootstrapped() {
		compareSize("bootstrap", was.Bootstrap, now.Bootstrap)
	}
	compare("architecture", r.Plan.Architecture, arch.Of(spec.Architecture).Name)
	compare("firmware", r.Plan.Firmware, cmp.Or(spec.Firmware, cluster.FirmwareBIOS))
	compare("tpm", r.Plan.TPM, spec.TPM)
	compare("the IP families of networking", families(r.Plan.Network.CIDR, r.Plan.Network.CIDR6), families(spec.MachineNetwork, spec.MachineNetwork6))
	if r.Plan.Network.CIDR6.IsValid() && spec.MachineNetwork6.IsValid() {
		compare("networking.machineNetwork for IPv6", r.Plan.Network.CIDR6, spec.MachineNetwork6)
	}
	if now.MachineNetwork.IsValid() {
		compare("networking.machineNetwork", r.Plan.Network.CIDR, now.MachineNetwork.Masked())
	}
	if now.Bridge != "" {
		compare("platform.libvirt.network.if", r.Plan.Network.Bridge, now.Bridge)
	}
	compare("platform.libvirt.network.dnsmasqOptions", was.DNSMasqOptions, now.DNSMasqOptions)
	compare("storagePath", was.StoragePath, now.StoragePath)
	compare("accelerator", accelerator(r.Emulated), accelerator(spec.Accelerator == cluster.AcceleratorEmulation))
	if was.Image != now.Image && was.Image != imageDigest(spec.ImageSourceIn(r.Dir)) {
		conflicts = append(conflicts, "image.source: is not the one that the nodes' disks were made from")
	}
	return append(conflicts, r.hardwareConflicts(spec)...)
}

func families(first, ipv6 netip.Prefix) string {
	switch {
	case !ipv6.IsValid():
		return "IPv4"
	case first == ipv6:
		return "IPv6"
	}
	return "dual stack"
}

func accelerator(emulated bool) cluster.Accelerator {
	if emulated {
		return cluster.AcceleratorEmulation
	}
	return cluster.AcceleratorKVM
}
