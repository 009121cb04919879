package converge

import (
	"context"
	"fmt"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
)

// CheckRestart verifies that some nodes have all that they need to boot again. It changes nothing.
func CheckRestart(ctx context.Context, c Cluster, nodes []cluster.Node) error {
	if err := CheckNodes(ctx, c, nodes, ToBoot); err != nil {
		return err
	}
	state := c.Record.State()
	pool, err := machine.OpenPool(ctx, c.Libvirt, state)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if err := pool.CheckDefinition(ctx, c.Host, state, node); err != nil {
			return err
		}
		if err := checkBuild(c, pool, node); err != nil {
			return err
		}
	}
	// Nodes that are off by accident are built in the same step, and no node starts if that step fails.
	statuses, err := machine.Statuses(ctx, c.Libvirt, state, state.NodesToRun())
	if err != nil {
		return err
	}
	for _, node := range machine.Where(statuses, func(n machine.Status) bool { return !n.Active() }) {
		if err := checkBuild(c, pool, node); err != nil {
			return err
		}
	}
	return nil
}

// checkBuild returns the error that buildNodes would give for want of a node's disk or Ignition config.
func checkBuild(c Cluster, pool *machine.Pool, node cluster.Node) error {
	state := c.Record.State()
	if err := pool.CheckReservable(state, node); err != nil {
		return err
	}
	if err := c.Members.CanAdd(); err != nil && pool.NeedsConfig(state, node) {
		return fmt.Errorf("%s needs %s to be written again, but %w", node.Name, machine.HardwareOf(state, node).IgnitionConfig, err)
	}
	return nil
}
