package record

import (
	"fmt"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
)

// KeepingHardware is a plan in which the nodes that exist are as they are now.
func (r *State) KeepingHardware(wanted cluster.Plan) cluster.Plan {
	return wanted.WithEach(func(node cluster.Node) cluster.Node {
		if now, exists := r.Plan.Node(node.Name); exists {
			return now
		}
		return node
	})
}

// AtNextBoot is some nodes with the hardware that they are to get.
func (r *State) AtNextBoot(nodes ...cluster.Node) []cluster.Node {
	nodes = slices.Clone(nodes)
	for _, resized := range r.Resized {
		if i := slices.IndexFunc(nodes, func(node cluster.Node) bool { return node.Name == resized.Name }); i >= 0 {
			nodes[i] = resized
		}
	}
	return nodes
}

// ApplyResize moves any new hardware of a node that is about to boot into the plan.
func (r *State) ApplyResize(name string) {
	r.Plan = r.Plan.WithEach(func(node cluster.Node) cluster.Node {
		if node.Name != name {
			return node
		}
		next := r.AtNextBoot(node)[0]
		if machine, made := r.Machines[name]; made && next != node {
			machine.Refit, machine.Kept = true, r.SizesKeptBy(next)
			r.Machines[name] = machine
		}
		return next
	})
	r.Resized = slices.DeleteFunc(r.Resized, func(node cluster.Node) bool { return node.Name == name })
}

// SizesKeptBy says which of a node's sizes stay as they are when the node gets other hardware.
// A size that an unfinished resize or restore has changed does not stay, since the domain may have either value.
func (r *State) SizesKeptBy(next cluster.Node) KeptSizes {
	now, planned := r.Plan.Node(next.Name)
	kept := KeptSizes{CPUs: planned && now.CPUs == next.CPUs, Memory: planned && now.MemoryMiB == next.MemoryMiB}
	if machine := r.Machines[next.Name]; machine.Refit || r.Restoring != "" {
		kept.CPUs, kept.Memory = kept.CPUs && machine.Kept.CPUs, kept.Memory && machine.Kept.Memory
	}
	return kept
}

// DescribeResize says how a node's hardware changes.
func DescribeResize(was, now cluster.Node) string {
	var changes []string
	compare := func(what string, was, now any) {
		if fmt.Sprint(was) != fmt.Sprint(now) {
			changes = append(changes, fmt.Sprintf("%s from %v to %v", what, was, now))
		}
	}
	compare("vCPUs", was.CPUs, now.CPUs)
	compare("memory", fmt.Sprint(was.MemoryMiB, " MiB"), fmt.Sprint(now.MemoryMiB, " MiB"))
	compare("disk", fmt.Sprint(was.DiskGiB, " GiB"), fmt.Sprint(now.DiskGiB, " GiB"))
	sizes := func(node cluster.Node) []string {
		return each(node.Disks.Items(), func(disk cluster.Disk) string { return fmt.Sprint(disk.SizeGiB, "GiB") })
	}
	networks := func(node cluster.Node) []string {
		return each(node.NICs.Items(), func(nic cluster.NIC) string { return nic.Network })
	}
	compare("extra disks", sizes(was), sizes(now))
	compare("extra NICs", networks(was), networks(now))
	return strings.Join(changes, ", ")
}

// losesData reports whether a change shrinks or removes a disk.
func losesData(was, now cluster.Node) bool {
	disks := now.Disks.Items()
	for i, disk := range was.Disks.Items() {
		if i >= len(disks) || disks[i].SizeGiB < disk.SizeGiB {
			return true
		}
	}
	return now.DiskGiB < was.DiskGiB
}

// hardwareConflicts has the changes that would lose data or, before any node has booted, all of them.
func (r *State) hardwareConflicts(spec *cluster.Spec) (conflicts []string) {
	for _, was := range r.Plan.Nodes {
		_, made := r.Machines[was.Name]
		if now := spec.HardwareFor(was); now != was && !r.Booted() || made && losesData(was, now) {
			conflicts = append(conflicts, fmt.Sprintf("%s: %s, but no disk can be shrunk or removed", was.Name, DescribeResize(was, now)))
		}
	}
	return conflicts
}
