// Package record keeps the ownership record: what a cluster consists of, stored
// on its libvirt network. The record is written before anything that it names
// is made, and removed last.
package record

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// State is what the record says of one cluster. Only a Writer stores a change to it.
type State struct {
	// UUID is the cluster's, and also its network's.
	UUID uuid.UUID
	// Dir is the cluster directory, on the machine where up ran.
	Dir     string
	Created time.Time
	// Plan has the nodes that should exist now: bootstrap leaves it when it is
	// removed, and scaling changes its workers.
	Plan cluster.Plan
	// Stage is what up was last asked for. Reached is the furthest stage seen
	// since a node was last powered on.
	Stage   cluster.Stage
	Reached cluster.Stage

	PoolUUID uuid.UUID
	PoolPath string
	// Volumes names every volume that may exist in the pool and is ours.
	Volumes []string
	// Machines has an entry for each node that may have a domain, by short name.
	Machines map[string]Machine

	// PendingRemoval lists the nodes that have left the plan, and are still to be removed.
	PendingRemoval []cluster.Node

	// Resized lists nodes of the plan as they will be from their next boot on.
	Resized []cluster.Node

	// Release is the one whose installer was fetched. It is zero if the user brought an installer.
	Release Release
	// Cached lists the repositories that the nodes were told to pull through the host's cache.
	Cached []string
	// Exposed is the host's address at which other machines may reach the cluster, if it is valid.
	Exposed netip.Addr

	// BaseImage is the path of the image under the nodes' disks.
	BaseImage      string
	BaseImageBytes int64
	// ImageVolume names that image if it is in the cluster's own pool, as after an import.
	ImageVolume string
	// Emulated says that the nodes run without KVM.
	Emulated bool
	// Assets is the fingerprint of the Ignition files that the nodes were given.
	Assets string
	// AssetsExpire is when the short-lived certificates in those files run out.
	AssetsExpire time.Time

	Contents
	// PausedSince is when the memory that a restore has loaded was saved. It is cleared once that pause is counted in Paused.
	PausedSince time.Time
	// ConsoleURL is what the cluster said when it was last seen ready.
	ConsoleURL string

	// Config is what the user's files said at the last up.
	Config Config
	// InstalledWorkers is the count that the cluster was installed with, which fixes the number of routers.
	InstalledWorkers int
	// WorkersDeferred says that workers start only once bootstrap is gone.
	WorkersDeferred bool
	// Removing says that down has begun, so what is left cannot be built upon.
	Removing bool
	// Importing identifies the import that made the cluster, until the cluster first reaches its Stage.
	// Removing is set too until the disks are whole.
	Importing string
	// DomainUnregistered keeps libvirt from routing the domain in the host's resolver, since an imported file chose the domain.
	DomainUnregistered bool
	// StoppedForExport says that an export has stopped the running nodes, and has not started them again.
	StoppedForExport bool

	Snapshots []Snapshot
	// Layers maps each overlay that a snapshot added to the volume beneath it.
	Layers map[string]string
	// Saving and Restoring name the snapshot of an operation that has not finished.
	Saving    string
	Restoring string
	// DisksOnly says that the unfinished restore leaves the snapshot's memory out.
	DisksOnly bool
	// Merging says that layers are being merged, so a node may have a block job, a helper, or another disk than Machines says.
	Merging bool
	// BeforeRestore is what a restore that fails returns to. One that the first release began has none.
	BeforeRestore *BeforeRestore
}

// Release pins a cluster, so that no alias moves it.
type Release struct {
	Version, Image string
	// From is the release image as the user named it, if one was.
	From string
}

// BeforeRestore is the cluster as a restore found it.
type BeforeRestore struct {
	Nodes    []cluster.Node
	Machines map[string]Machine
	// Running says that some node was running.
	Running  bool
	Contents Contents
}

// Storage names the volumes that hold a node's state.
type Storage struct {
	// Disk is the system disk. ExtraDisks are in the order of the node's Disks.
	Disk       string
	ExtraDisks []string
	// NVRAM has the variables of UEFI.
	NVRAM string
	// TPM is a copy of the TPM's state, which libvirt keeps outside the pool. A Machine has one only until it next boots.
	TPM string
}

// AllDisks has the system disk first.
func (s Storage) AllDisks() []string { return append([]string{s.Disk}, s.ExtraDisks...) }

// WithDisk is a copy with one volume in place of another.
func (s Storage) WithDisk(old, replacement string) Storage {
	disks := s.AllDisks()
	if i := slices.Index(disks, old); i >= 0 {
		disks[i] = replacement
		s.Disk, s.ExtraDisks = disks[0], disks[1:]
	}
	return s
}

// Machine is the state of one node that libvirt cannot tell us.
type Machine struct {
	// Storage is what the node writes to.
	Storage
	// Refit says that the plan has new hardware for the node, which its domain and volumes may still lack.
	Refit bool
	// Booted is set before the node first starts. From then on its disk holds state.
	Booted bool
	// FirstBoot says that the node has been powered on only once and never resumed, so its console should show Ignition.
	FirstBoot bool
	// Started is when we last powered the node on. What the API says of it from before then is stale.
	Started time.Time
	// Resumed is Started for a node that went on from a pause. Both are cleared when the cluster is ready.
	Resumed time.Time
	// ClockBehind says that the node's clock has yet to be set after that.
	ClockBehind bool
	// LeftOff says that the user has stopped this one node, so nothing starts it unasked, or calls it a fault.
	LeftOff bool
	// Kept is what the resize or restore that is under way leaves as the domain has it. It means nothing at other times.
	Kept KeptSizes
}

// KeptSizes names the sizes that a change of hardware does not concern. Somebody may have set those with virsh.
type KeptSizes struct{ CPUs, Memory bool }

// Snapshot is the whole cluster at one moment.
type Snapshot struct {
	Name    string
	Created time.Time
	Reached cluster.Stage
	Nodes   []SnapshotNode
	Contents
	// Host is what the memory was saved on. It is zero in a snapshot of an earlier release, or with no memory.
	Host Host
}

// Host is what saved memory depends on. A field is empty if it is not known, or does not matter to emulated nodes.
type Host struct {
	// CPU is the model, and CPUFlags a digest of its features.
	CPU, CPUFlags           string
	Microcode, Kernel, QEMU string
}

// SnapshotNode is one node of a Snapshot.
type SnapshotNode struct {
	cluster.Node
	// Storage is frozen.
	Storage
	// Memory is the volume with the node's memory, or empty if it was stopped.
	Memory string
	// MemoryBytes is that volume's length. It is zero in a snapshot of the first release.
	MemoryBytes int64
}

// New starts the record of the cluster that a directory's spec and plan describe.
func New(spec *cluster.Spec, plan cluster.Plan, dir string) *State {
	id := uuid.New()
	return &State{
		UUID: id, Dir: dir, Created: time.Now().UTC().Truncate(time.Second), Plan: plan,
		Config:           ConfigOf(spec),
		InstalledWorkers: spec.Workers,
		Emulated:         spec.Accelerator == cluster.AcceleratorEmulation,
		PoolUUID:         uuid.New(),
		// The suffix keeps us out of any directory that exists already.
		PoolPath: path.Join(spec.StoragePath, plan.Name+"-"+id.String()[:8]),
		Volumes:  []string{},
		Machines: map[string]Machine{},
	}
}

// Network is the cluster's libvirt network.
func (r *State) Network() hypervisor.Network {
	return hypervisor.Network{Name: r.Plan.Network.Name, UUID: r.UUID}
}

// ExtraNetwork is the libvirt network, and the bridge, of one of the plan's.
func (r *State) ExtraNetwork(name string) (network hypervisor.Network, bridge string) {
	network = hypervisor.Network{Name: r.Plan.Name + "-" + name, UUID: uuid.NewSHA1(r.UUID, []byte("network "+name))}
	return network, fmt.Sprintf("vs-%.8s", network.UUID)
}

// Pool is the cluster's storage pool.
func (r *State) Pool() hypervisor.Pool { return hypervisor.Pool{Name: r.Plan.Name, UUID: r.PoolUUID} }

// Domain is the domain of the node with a short name. Its UUID follows from the
// cluster's, so nobody else's domain can be mistaken for it, whatever its name.
func (r *State) Domain(node string) hypervisor.Domain {
	return hypervisor.Domain{Name: r.Plan.DomainName(cluster.Node{Name: node}), UUID: uuid.NewSHA1(r.UUID, []byte(node))}
}

// Volume is a volume in the cluster's pool.
func (r *State) Volume(name string) hypervisor.Volume {
	return hypervisor.Volume{Pool: r.Plan.Name, Name: name}
}

// Path is where a volume of the cluster is on the host.
func (r *State) Path(volume string) string { return path.Join(r.PoolPath, volume) }

// AddVolume adds volumes to the record.
func (r *State) AddVolume(volumes ...string) {
	for _, volume := range volumes {
		if !slices.Contains(r.Volumes, volume) {
			r.Volumes = append(r.Volumes, volume)
		}
	}
}

// SetPlan replaces the plan, and notes which nodes leave with that.
func (r *State) SetPlan(plan cluster.Plan) {
	r.PendingRemoval = slices.DeleteFunc(slices.Concat(r.PendingRemoval, r.Plan.Nodes), func(node cluster.Node) bool {
		_, stays := plan.Node(node.Name)
		return stays
	})
	r.Resized = slices.DeleteFunc(r.Resized, func(node cluster.Node) bool {
		_, stays := plan.Node(node.Name)
		return !stays
	})
	r.Plan = plan
}

// SetStorage notes the volumes that a node writes to.
func (r *State) SetStorage(node string, storage Storage) {
	machine := r.Machines[node]
	machine.Storage = storage
	r.Machines[node] = machine
}

// MarkResumed notes that a node goes on from a pause, so the cluster is no longer known to be ready.
func (r *State) MarkResumed(node string) {
	machine := r.Machines[node]
	machine.Resumed, machine.ClockBehind, machine.FirstBoot = time.Now(), true, false
	r.Machines[node] = machine
	if r.Reached == cluster.StageCluster {
		r.Reached = cluster.StageBootstrap
	}
}

// Booted reports whether any node has been started.
func (r *State) Booted() bool {
	for _, machine := range r.Machines {
		if machine.Booted {
			return true
		}
	}
	return false
}

// Bootstrapped reports whether the bootstrap node has done its work and left the plan.
func (r *State) Bootstrapped() bool { return len(r.Plan.NodesOf(cluster.RoleBootstrap)) == 0 }

// MachineNames lists the nodes that may have a domain, sorted.
func (r *State) MachineNames() []string { return slices.Sorted(maps.Keys(r.Machines)) }

// NodesToRun leaves out the workers that wait for bootstrap's memory, and the nodes that are left off.
func (r *State) NodesToRun() []cluster.Node {
	return slices.DeleteFunc(slices.Clone(r.Plan.Nodes), func(node cluster.Node) bool {
		return r.Machines[node.Name].LeftOff || node.Role == cluster.RoleWorker && r.WorkersDeferred && !r.Bootstrapped() && !r.Machines[node.Name].Booted
	})
}

// RouterWorkers is how many workers the routers need. Their number is fixed at
// install time: two, on distinct nodes, or one if there was one worker.
func (r *State) RouterWorkers() int {
	if slices.ContainsFunc(r.Plan.RouterNodes(), func(node cluster.Node) bool { return node.Role == cluster.RoleMaster }) {
		return 0
	}
	return min(r.InstalledWorkers, 2)
}

// NodeNames joins nodes' short names for a message.
func NodeNames(nodes []cluster.Node) string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return strings.Join(names, ", ")
}
