package converge

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
)

// storage is a cluster's pool, with every volume in the record.
type storage struct {
	Cluster
	// kept are the paths of other people's files that remove has left.
	kept []string
}

func (s *storage) ensure(ctx context.Context) error {
	_, err := machine.OpenPool(ctx, s.Libvirt, s.Record.State())
	return err
}

func (s *storage) remove(ctx context.Context) error {
	state := s.Record.State()
	pools, err := s.Libvirt.Pools(ctx)
	if err != nil {
		return err
	}
	if ours := state.Pool(); slices.ContainsFunc(pools, func(p hypervisor.Pool) bool { return p.Name == ours.Name && p != ours }) {
		s.Events.Progressf(cluster.StepWarning, "down", "", "pool %s is somebody else's now; any files in %s are left", ours.Name, state.PoolPath)
		return nil
	}
	if len(state.Volumes) == 0 {
		return s.Libvirt.RemovePool(ctx, state.Pool()) // It may be one that cannot be started.
	}
	// Files can outlive their pool's definition, and OpenPool defines it again to reach them.
	pool, err := machine.OpenPool(ctx, s.Libvirt, state)
	if err == nil {
		s.kept, err = pool.Remove(ctx, state)
	}
	return err
}

// FlushPool returns once the cluster's volumes are on disk. It comes before the record write that relies on new data, and that
// lets what the data replaces be deleted. A host that is reached only by libvirt's own port cannot be asked.
func FlushPool(ctx context.Context, c Cluster) error {
	err := host.Flush(ctx, c.Host, c.Record.State().PoolPath)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// removeLogs only warns unless nothing more can be done, since a log that stays is in nobody's way.
func removeLogs(ctx context.Context, c Cluster, nodes []string) error {
	if len(nodes) == 0 {
		return nil
	}
	drops := c.Libvirt.Drops()
	err := machine.RemoveLogs(ctx, c.Libvirt, c.Host, c.Record.State(), nodes)
	if err == nil || isFinal(ctx, err) || c.Libvirt.Drops() != drops {
		return err
	}
	first, _, _ := strings.Cut(err.Error(), "\n")
	c.Events.Progressf(cluster.StepWarning, "remove", "", "logs of the removed nodes are left in %s: %s", machine.LogDir, first)
	return nil
}
