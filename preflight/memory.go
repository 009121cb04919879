package preflight

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

type memoryBudget struct {
	// availableMiB is what the cluster can have, counting what its running nodes hold.
	availableMiB int64
	// promisedMiB is what other guests may still claim, and is not in availableMiB.
	promisedMiB int64
	// stopped counts the planned nodes that are yet to start.
	stopped int
	// growing counts the running nodes that are planned with more memory than they have.
	growing int
	// mayDefer says that workers can be held back until bootstrap is gone.
	mayDefer bool
}

// Capacity is what a host can give a new cluster, by the memory check's
// reckoning. libvirt may be nil, and what cannot be read is zero.
//
// Deprecated: It takes internal types. provision.Plan fits a cluster to its host.
func Capacity(ctx context.Context, h host.Host, libvirt *hypervisor.Client) cluster.Capacity {
	e := &checker{Input: Input{Host: h, Libvirt: libvirt}}
	guests := &inventory{}
	if libvirt != nil {
		_ = guests.readDomains(ctx, e.Input, nil)
	}
	e.inventory = func() (*inventory, error) { return guests, nil }
	budget, _ := e.budgetMemory(ctx)
	_, cpus, _ := e.processors(ctx)
	return cluster.Capacity{MemoryMiB: budget.availableMiB, CPUs: cpus}
}

func (e *checker) budgetMemory(ctx context.Context) (memoryBudget, error) {
	meminfo, err := e.Host.ReadFile(ctx, "/proc/meminfo")
	if err != nil {
		return memoryBudget{}, err
	}
	availableKiB, err := strconv.ParseInt(strings.TrimSuffix(field(string(meminfo), "MemAvailable", ":"), " kB"), 10, 64)
	if err != nil {
		return memoryBudget{}, errors.New("/proc/meminfo has no MemAvailable")
	}
	budget := memoryBudget{availableMiB: availableKiB >> 10, mayDefer: e.Stage == "" || e.Stage.AtLeast(cluster.StageBootstrap)}
	for _, d := range e.known().domains {
		if d.ours {
			budget.availableMiB += d.ResidentMiB
		} else {
			budget.promisedMiB += max(0, d.AssignedMiB-d.ResidentMiB)
		}
	}
	budget.availableMiB = max(0, budget.availableMiB-budget.promisedMiB)
	for _, node := range e.Plan.Nodes {
		d, _ := e.known().ourDomain(e.Plan.DomainName(node))
		if d.AssignedMiB == 0 {
			budget.stopped++
			continue
		}
		if node.MemoryMiB > d.AssignedMiB {
			budget.growing++
		}
		if node.Role == cluster.RoleWorker {
			budget.mayDefer = false
		}
	}
	return budget, nil
}

func (e *checker) defersWorkers() bool {
	budget, err := e.memoryBudget()
	return err == nil && budget.mayDefer && e.Plan.PeakMemoryMiB > budget.availableMiB && e.Plan.DeferredPeakMemoryMiB() < e.Plan.PeakMemoryMiB
}

func (e *checker) memory(context.Context) Result {
	budget, err := e.memoryBudget()
	if err != nil {
		return unknown(err)
	}
	if budget.stopped == 0 && budget.growing == 0 {
		return pass("every node is running already")
	}
	peak, when := e.Plan.PeakMemoryMiB, "at its peak, bootstrap included"
	if e.defersWorkers() {
		peak, when = e.Plan.DeferredPeakMemoryMiB(), "with workers deferred until bootstrap is gone"
	}
	detail := fmt.Sprintf("the cluster needs %s %s, and %s is available", formatMiB(peak), when, formatMiB(budget.availableMiB))
	if budget.promisedMiB > 0 {
		detail += fmt.Sprintf(" after the %s that other running guests may still claim", formatMiB(budget.promisedMiB))
	}
	if peak <= budget.availableMiB {
		return pass("%s", detail)
	}
	remedy := fmt.Sprintf("free %s (`virsh list` shows running guests), or lower memory or count in virtshift.yaml", formatMiB(peak-budget.availableMiB))
	if !budget.mayDefer && e.Stage != "" && e.Plan.DeferredPeakMemoryMiB() <= budget.availableMiB {
		remedy += "; with `--wait-for bootstrap` or later, workers are deferred and the cluster fits"
	}
	return fail("%s", detail).remedy("%s", remedy).onlyWarnIf(e.Assumed)
}
