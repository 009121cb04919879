package transfer

import (
	"context"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// StartNodes starts an imported cluster. A node gets a new TPM if this host cannot read the imported state,
// which a newer swtpm may have written.
func StartNodes(ctx context.Context, l *target.Locked) error {
	err := converge.Apply(ctx, l.Cluster)
	if !isUnreadableTPM(err) {
		return err
	}
	state := l.Record.State()
	err = parallel.Each(state.NodesToRun(), func(node cluster.Node) error {
		// The first error does not say which nodes it is about. The second Apply reports any other error.
		if !isUnreadableTPM(l.Libvirt.RunDomain(ctx, state.Domain(node.Name))) {
			return nil
		}
		l.Events.Progressf(cluster.StepWarning, "import", node.Name,
			"its TPM starts afresh, since this host's swtpm cannot read the exported state; "+
				"a disk that is encrypted with the TPM opens only on a host whose swtpm is as new as the exporter's")
		return machine.ResetTPM(ctx, l.Libvirt, state, node)
	})
	if err != nil {
		return err
	}
	return converge.Apply(ctx, l.Cluster)
}

// isUnreadableTPM goes by QEMU's message, since libvirt has no code for it.
func isUnreadableTPM(err error) bool {
	return err != nil && strings.Contains(err.Error(), "TPM result for CMD_INIT")
}
