package cluster

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
)

// Role is what a node does in the cluster.
type Role string

// The roles.
const (
	RoleBootstrap Role = "bootstrap"
	RoleMaster    Role = "master"
	RoleWorker    Role = "worker"
)

// Node is one planned virtual machine.
type Node struct {
	// Name is the short name, such as master-0.
	Name string     `json:"name"`
	Role Role       `json:"role"`
	IP   netip.Addr `json:"ip"`
	MAC  string     `json:"mac"`
	Size
}

// Host numbers within the subnet, as the installer's own libvirt platform had them.
const (
	gatewayHost     = 1
	bootstrapHost   = 10
	firstMasterHost = 11
	firstWorkerHost = 51
)

func newNode(clusterName string, subnet netip.Prefix, role Role, index int, size Size) Node {
	name, host := string(RoleBootstrap), bootstrapHost
	switch role {
	case RoleMaster:
		name, host = fmt.Sprintf("master-%d", index), firstMasterHost+index
	case RoleWorker:
		name, host = fmt.Sprintf("worker-%d", index), firstWorkerHost+index
	case RoleBootstrap:
	}
	// 52:54:00 is QEMU's prefix. The host number makes the address unique on its network.
	sum := sha256.Sum256([]byte(clusterName))
	mac := fmt.Sprintf("52:54:00:%02x:%02x:%02x", sum[0], sum[1], host)
	return Node{Name: name, Role: role, IP: hostAddress(subnet, host), MAC: mac, Size: size}
}

func hostAddress(subnet netip.Prefix, host int) netip.Addr {
	address := subnet.Masked().Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+uint32(host))
	return netip.AddrFrom4(address)
}
