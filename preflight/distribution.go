package preflight

import (
	"strings"

	"github.com/virtshift/virtshift/internal/base/arch"
)

// distribution knows how one family of hosts installs what virtshift needs.
type distribution struct {
	// install is a command that takes package names.
	install string
	// These are package names.
	libvirt, qemu, dnsmasq, uefi string
	// modular says that libvirt comes as one daemon per driver, unless the host chose otherwise.
	modular bool
	// iptables says that libvirt is built to use that backend, though it knows nftables too.
	iptables bool
	filter   filterPackages
}

// filterPackages names the packages that libvirt's network filters need.
type filterPackages struct{ driver, ebtables, modules string }

var relatives = map[string]string{"rhel": "fedora", "centos": "fedora", "ubuntu": "debian"}

func detectDistribution(osRelease string, nodes arch.Facts) distribution {
	distributions := map[string]distribution{
		"fedora": {
			"sudo dnf install", "libvirt-daemon-kvm", "qemu-kvm", "dnsmasq", nodes.FedoraUEFI, true, false,
			filterPackages{"libvirt-daemon-driver-nwfilter", "iptables-nft", "kernel-modules-extra-$(uname -r)"},
		},
		"debian": {
			"sudo apt-get install", "libvirt-daemon-system", nodes.DebianQEMU + " qemu-utils", "dnsmasq-base", nodes.DebianUEFI, false, true,
			filterPackages{"libvirt-daemon-system", "iptables", "linux-image-$(uname -r)"},
		},
		"arch": {
			"sudo pacman -S --needed", "libvirt", "qemu-base", "dnsmasq", nodes.FedoraUEFI, false, false,
			filterPackages{"libvirt", "iptables-nft", "linux"},
		},
	}
	for id := range strings.FieldsSeq(field(osRelease, "ID", "=") + " " + field(osRelease, "ID_LIKE", "=")) {
		if family, ok := relatives[id]; ok {
			id = family
		}
		if d, ok := distributions[id]; ok {
			// RHEL 9 and its rebuilds. Fedora's own versions are far higher.
			major, _, _ := strings.Cut(field(osRelease, "VERSION_ID", "="), ".")
			d.iptables = d.iptables || id == "fedora" && (major == "8" || major == "9")
			return d
		}
	}
	return distribution{
		"install the packages for", "libvirt", "qemu", "dnsmasq", "edk2", false, false,
		filterPackages{"libvirt's nwfilter driver", "ebtables", "the kernel's ebtables modules"},
	}
}

func (d distribution) installCommand(packages ...string) string {
	return d.install + " " + strings.Join(packages, " ")
}
