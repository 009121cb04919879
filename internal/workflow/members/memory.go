package members

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/guest/nodessh"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

const (
	// dropCaches prints the free KiB before and after. Linux reports only free blocks of 2 MiB or more, which compaction makes.
	dropCaches = `sudo -n sh -c 'grep MemFree /proc/meminfo; sync; echo 1 >/proc/sys/vm/drop_caches; echo 1 >/proc/sys/vm/compact_memory; grep MemFree /proc/meminfo'`
	// Linux reports a sixteenth of its free blocks every 2 s.
	reportInterval = 2500 * time.Millisecond
	// worthwhileMiB is the least page cache that is worth a wait.
	worthwhileMiB = 256
)

// FreeMemory implements converge.Members. A node that cannot is only saved larger, so that is no failure.
func (m Members) FreeMemory(ctx context.Context, state *record.State) {
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	_ = parallel.Each(state.Plan.Nodes, func(node cluster.Node) error {
		domain := state.Domain(node.Name)
		live, err := m.Libvirt.DomainXML(ctx, domain)
		if err != nil || live.Devices.MemBalloon == nil || live.Devices.MemBalloon.FreePageReporting != "on" {
			return err
		}
		m.Events.Progressf(cluster.StepWorking, "memory", node.Name, "writing out and dropping its page cache")
		if m.dropCaches(ctx, node) < worthwhileMiB {
			m.Events.Progressf(cluster.StepDone, "memory", node.Name, "freed too little to wait for")
			return nil
		}
		m.Events.Progressf(cluster.StepWorking, "memory", node.Name, "giving its page cache back to the host")
		freedMiB, err := m.awaitReports(ctx, domain, node)
		m.Events.Progressf(cluster.StepDone, "memory", node.Name, "gave %d MiB back to the host", freedMiB)
		return err
	})
}

// awaitReports waits until a node's resident memory stops shrinking, and returns by how much it shrank.
func (m Members) awaitReports(ctx context.Context, domain hypervisor.Domain, node cluster.Node) (freedMiB int64, err error) {
	var resident []int64
	err = poll.Until(ctx, reportInterval, func() (bool, error) {
		memory, err := m.Libvirt.DomainMemory(ctx, domain)
		if err != nil {
			return false, err
		}
		resident = append(resident, memory.ResidentMiB)
		freedMiB = resident[0] - slices.Min(resident)
		return len(resident) > 1 && resident[len(resident)-2]-memory.ResidentMiB < node.MemoryMiB/100, nil
	})
	return freedMiB, err
}

// dropCaches returns the MiB that a node has freed.
func (m Members) dropCaches(ctx context.Context, node cluster.Node) int {
	login, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client, err := nodessh.Dial(login, m.Host, node, m.Files.SSHKey())
	if err != nil {
		return 0
	}
	defer func() { _ = client.Close() }()
	text, _ := nodessh.Output(ctx, client, dropCaches)
	fields := strings.Fields(string(text))
	if len(fields) != 6 {
		return 0
	}
	before, _ := strconv.Atoi(fields[1])
	after, _ := strconv.Atoi(fields[4])
	return (after - before) >> 10
}
