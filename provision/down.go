package provision

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/host/hostdns"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// DownOptions adjust Down.
type DownOptions struct {
	// DryRun only lists what would be removed.
	DryRun bool
	// Confirm, if set, is asked first. Its error ends Down with nothing changed.
	Confirm func(Removal) error
}

// Removal is what Down removes.
type Removal struct {
	Name string `json:"name"`
	// Found is false when there was no such cluster.
	Found     bool      `json:"found"`
	Created   time.Time `json:"created,omitzero"`
	Domains   []string  `json:"domains"`
	Volumes   []string  `json:"volumes"`
	Snapshots []string  `json:"snapshots"`
	Pool      string    `json:"pool"`
	Network   string    `json:"network"`
	// Assets is the directory of installer output that virtshift made, or empty.
	Assets string `json:"assets"`
	// Kept lists other people's files in the pool's directory and in Assets, which stay there.
	Kept []string `json:"kept"`
}

// Down removes a cluster, whole or half made, and only what its record names.
// It goes on past errors, and keeps the record until all else is gone. An
// absent cluster is success.
func Down(ctx context.Context, options Options, down DownOptions) (Removal, error) {
	removal, err := removeCluster(ctx, options, down)
	if errors.Is(err, ErrNoCluster) {
		removal = emptyRemoval(options.Cluster)
		if removal.Name == "" {
			_, removal.Name, _, _ = project.Identify(options.dir(), options.URI)
		}
		err = checkNoNodesAreLeft(ctx, options, removal.Name)
	}
	if err == nil && !down.DryRun {
		_ = onHost(ctx, options, func(h host.Host) error {
			host.ClearLocks(ctx, h, func(name string) bool { return !record.IsClusterLock(name) })
			noteHostDNS(ctx, h, removal.Name, options.Events)
			return nil
		})
	}
	return removal, err
}

// checkNoNodesAreLeft fails if a cluster that has no record still has domains, as after `virsh net-undefine`.
// Without the record, nothing says which volumes are virtshift's, so they are not removed.
func checkNoNodesAreLeft(ctx context.Context, options Options, name string) error {
	conn, err := options.ref().Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	domains, err := conn.Libvirt.Domains(ctx)
	if err != nil {
		return err
	}
	nodeOfCluster := regexp.MustCompile(`^` + regexp.QuoteMeta(name) + `-(bootstrap|(master|worker)-\d+)$`)
	var left []string
	for _, domain := range domains {
		if !nodeOfCluster.MatchString(domain.Name) {
			continue
		}
		if definition, err := conn.Libvirt.DomainDefinition(ctx, domain); err == nil && record.IsNode(definition) {
			left = append(left, domain.Name)
		}
	}
	if len(left) == 0 {
		return nil
	}
	// An up beside this command may have made the cluster since it was found absent.
	if _, err := Status(ctx, options); !errors.Is(err, ErrNoCluster) {
		return nil
	}
	slices.Sort(left)
	return fault.New("the network %s, which held the cluster's record, has been undefined, and these nodes are left: %s", name, strings.Join(left, ", ")).
		Remedy("define the network again from a copy of its XML, or remove those domains and the pool %s with virsh", name)
}

func removeCluster(ctx context.Context, options Options, down DownOptions) (Removal, error) {
	if down.DryRun {
		return withCluster(ctx, options, func(c *target.Cluster) (Removal, error) { return removalOf(c), nil })
	}
	l, err := target.OpenWriter(ctx, options.ref(), options.Events)
	if err != nil {
		return emptyRemoval(options.Cluster), err
	}
	defer l.Close()
	removal := removalOf(l.View())
	if err := converge.CheckProcesses(l.Record.Context(), l.Cluster); err != nil {
		return removal, err
	}
	if down.Confirm != nil {
		if err := down.Confirm(removal); err != nil {
			return removal, err
		}
	}
	kept, err := converge.Destroy(l.Record.Context(), l.Cluster)
	removal.Kept = append(removal.Kept, kept...)
	if removal.Assets != "" {
		removal.Kept = append(removal.Kept, ignition.ForeignFiles(l.Files.Dir)...)
	}
	if err != nil && ctx.Err() == nil {
		err = fault.New("%w\nthe rest is removed", err).Remedy("mend that, and run `virtshift down %s` again", removal.Name)
	}
	return removal, err
}

func emptyRemoval(name string) Removal {
	return Removal{Name: name, Domains: []string{}, Volumes: []string{}, Snapshots: []string{}, Kept: []string{}}
}

func removalOf(c *target.Cluster) Removal {
	state := c.State
	removal := emptyRemoval(state.Plan.Name)
	removal.Found, removal.Pool, removal.Network, removal.Assets = true, state.Pool().Name, state.Network().Name, c.Files.GeneratedAssets(state)
	removal.Created = state.Created
	removal.Volumes = append(removal.Volumes, state.Volumes...)
	for _, node := range state.MachineNames() {
		removal.Domains = append(removal.Domains, state.Domain(node).Name)
	}
	for _, snapshot := range state.Snapshots {
		removal.Snapshots = append(removal.Snapshots, snapshot.Name)
	}
	return removal
}

// noteHostDNS says what stays, so that the next up of the cluster needs no sudo.
func noteHostDNS(ctx context.Context, h host.Host, name string, events cluster.Sink) {
	setups, _ := hostdns.Recorded(ctx, h)
	for _, setup := range setups {
		if setup.Cluster == name {
			events.Progressf(cluster.StepNote, "host-dns", "", "the cluster's entry in %s stays for its next up; `virtshift preflight --undo --only host-dns --cluster %s` removes it", setup.File.Path, setup.Cluster)
		}
	}
}
