package cluster

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/virtshift/virtshift/internal/base/arch"
)

// Firmware is what a node boots with.
type Firmware string

// The kinds of firmware.
const (
	FirmwareBIOS       Firmware = "bios"
	FirmwareUEFI       Firmware = "uefi"
	FirmwareSecureBoot Firmware = "secure-boot"
)

// IsUEFI is also true of Secure Boot.
func (f Firmware) IsUEFI() bool { return f == FirmwareUEFI || f == FirmwareSecureBoot }

// Disk is a blank disk of a node, which Linux shows as /dev/disk/by-id/virtio-SERIAL.
type Disk struct {
	SizeGiB int64  `json:"sizeGiB"`
	Serial  string `json:"serial"`
}

// NIC is an interface of a node on one of the plan's ExtraNetworks.
type NIC struct {
	Network string `json:"network"`
	MAC     string `json:"mac"`
}

// FirstNICBus is the PCI bus of each node's first extra NIC, which Linux therefore calls enp16s0. The next is on the next bus.
const FirstNICBus = 16

// Override is hardware for a role or a node. A zero or nil field changes nothing.
type Override struct {
	Size
	DisksGiB []int64
	// NICs has the network of each.
	NICs []string
}

// Overrides are by the name of a role or a node.
type Overrides map[string]Override

// Apply gives a node its role's, and then its own.
func (overrides Overrides) Apply(node Node) Node {
	for _, o := range []Override{overrides[string(node.Role)], overrides[node.Name]} {
		node.Size = Size{cmp.Or(o.CPUs, node.CPUs), cmp.Or(o.MemoryMiB, node.MemoryMiB), cmp.Or(o.DiskGiB, node.DiskGiB)}
		if o.DisksGiB != nil {
			var disks []Disk
			for i, size := range o.DisksGiB {
				disks = append(disks, Disk{size, fmt.Sprintf("%s-disk%d", node.Name, i+1)})
			}
			node.Disks = ListOf(disks...)
		}
		if o.NICs != nil {
			var nics []NIC
			for i, network := range o.NICs {
				nics = append(nics, NIC{network, strings.Replace(node.MAC, "52:54:00", fmt.Sprintf("52:54:%02x", i+1), 1)})
			}
			node.NICs = ListOf(nics...)
		}
	}
	return node
}

// HardwareFor gives a node of an existing cluster the hardware that the spec asks for now.
func (s *Spec) HardwareFor(node Node) Node {
	size := s.Worker
	switch node.Role {
	case RoleBootstrap:
		return node
	case RoleMaster:
		size = s.Master
		if s.source != nil && !s.source.masterCPUsSet && s.Masters == 1 && node.CPUs == loneMasterCPUs {
			size.CPUs = loneMasterCPUs // Fit chose this.
		}
		if s.source != nil && !s.source.masterDiskSet && node.DiskGiB == defaultDiskGiB {
			size.DiskGiB = defaultDiskGiB // Earlier releases gave a lone master this size, and the user has asked for no other.
		}
	case RoleWorker:
	}
	node.Size, node.Disks, node.NICs = size, List[Disk]{}, List[NIC]{}
	return s.Overrides.Apply(node)
}

var (
	networkName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,29}$`)
	nodeName    = regexp.MustCompile(`^(master|worker)-(0|[1-9]\d{0,2})$`)
)

func (p *parser) readHardware() {
	s, firmware := p.spec, p.settings.get("firmware")
	fallback := FirmwareBIOS
	if !arch.Of(s.Architecture).PC {
		fallback = FirmwareUEFI
	}
	if s.Firmware = cmp.Or(Firmware(strings.ToLower(firmware.text())), fallback); !s.Firmware.IsUEFI() && s.Firmware != fallback {
		firmware.fail("is not a firmware of %s; write uefi or secure-boot, or on amd64 bios", s.Architecture)
	}
	s.TPM = p.settings.get("tpm").boolean()
	for _, network := range devices(p.settings.get("networks")) {
		if name := network.text(); !networkName.MatchString(name) {
			network.fail("is not a network's name; write up to 30 lower-case letters, digits and hyphens, as in storage")
		} else if !slices.Contains(s.ExtraNetworks, name) {
			s.ExtraNetworks = append(s.ExtraNetworks, name)
		}
	}
	slices.Sort(s.ExtraNetworks)
	for _, role := range []Role{RoleMaster, RoleWorker} {
		p.readOverride(string(role), p.settings.get(string(role)), Size{})
	}
	nodes := p.settings.get("nodes")
	for _, key := range nodes.keys() {
		node := nodes.get(key.Value)
		role, number, _ := strings.Cut(key.Value, "-")
		switch index, _ := strconv.Atoi(number); {
		case !nodeName.MatchString(key.Value), Role(role) == RoleMaster && index >= s.Masters, index >= MaxWorkers:
			node.fail("is not a node of this cluster; write a name such as master-0 or worker-1")
			continue
		case Role(role) == RoleWorker && index >= s.Workers:
			p.notef("nodes.%s applies once the cluster is scaled to %d workers", key.Value, index+1)
		}
		p.readOverride(key.Value, node, readSize(node, Size{}))
	}
}

func (p *parser) readOverride(name string, f field, size Size) {
	o, disks, nics := Override{Size: size}, f.get("disks"), f.get("nics")
	if disks.isSet() {
		o.DisksGiB = []int64{}
	}
	if nics.isSet() {
		o.NICs = []string{}
	}
	for _, disk := range devices(disks) {
		if !disk.isSet() {
			disk.fail("is empty; write a size such as 50GiB")
		}
		o.DisksGiB = append(o.DisksGiB, readGiB(disk, 1))
	}
	for _, nic := range devices(nics) {
		if !slices.Contains(p.spec.ExtraNetworks, nic.text()) {
			nic.fail("is not under networks; add it there, as in networks: [storage]")
		}
		o.NICs = append(o.NICs, nic.text())
	}
	if size != (Size{}) || disks.isSet() || nics.isSet() {
		if p.spec.Overrides == nil {
			p.spec.Overrides = Overrides{}
		}
		p.spec.Overrides[name] = o
	}
}

func devices(f field) []field {
	items := f.items()
	if len(items) > MaxDevices {
		f.fail("has more than the limit of %d entries; keep fewer", MaxDevices)
		return nil
	}
	return items
}
