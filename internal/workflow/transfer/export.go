package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/image"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/snapshot"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// Secrets is what both commands say of the file.
const Secrets = "holds the cluster's keys and its pull secret; give it only to those who may have both"

// Export is a cluster that can be written out once it is stopped.
type Export struct {
	*target.Locked
	project *project.Project
	files   files
}

// Prepare proves, with the nodes as they are, that the cluster can be exported and imported.
// With force it goes ahead though a node has a disk that virtshift did not make.
func Prepare(ctx context.Context, l *target.Locked, force bool) (*Export, error) {
	state := l.Record.State()
	if l.Files.Err != nil {
		return nil, l.Files.Err
	}
	if err := snapshot.CheckDisks(ctx, l.Cluster, "an export", force); err != nil {
		return nil, err
	}
	p, err := project.Load(l.Files.Dir, l.Conn.URI)
	if err != nil {
		return nil, err
	}
	if changes := state.Conflicts(p.Spec); len(changes) > 0 {
		return nil, fault.Invalid("the files in %s no longer describe cluster %s:\n  %s", p.Dir, state.Plan.Name, strings.Join(changes, "\n  ")).Remedy("change them back")
	}
	for _, node := range state.Plan.Nodes {
		if !state.Machines[node.Name].Booted {
			return nil, fault.Invalid("%s has never been started", node.Name).Remedy("run `virtshift up` first")
		}
	}
	_, err = describe(state).plan(p.Spec)
	if err := errors.Join(err, checkAnswersOnly(p)); err != nil {
		return nil, fault.Invalid("an import would refuse cluster %s: %w", state.Plan.Name, err).Remedy("mend that in %s", p.Dir)
	}
	collected, err := collectFiles(p)
	return &Export{l, p, collected}, err
}

// member is a volume, with its name in the archive.
type member struct {
	name   string
	volume hypervisor.Volume
	// allocated is less than length if the file has holes.
	length, allocated int64
}

func totals(members []member) (length, allocated int64) {
	for _, member := range members {
		length += member.length
		allocated += member.allocated
	}
	return length, allocated
}

// Write streams the stopped cluster.
func (e *Export) Write(ctx context.Context, to io.Writer) error {
	members, err := e.members(ctx)
	if err != nil {
		return err
	}
	state := e.Record.State()
	m := describe(state)
	if m.NVRAMTemplate, err = machine.NVRAMTemplate(ctx, e.Libvirt, state, state.Plan.Nodes[0]); err != nil {
		return err
	}
	m.VolumeBytes, m.AllocatedBytes = totals(members)
	m.Created = time.Now().UTC()
	archive, err := newArchiveWriter(to)
	if err != nil {
		return err
	}
	if err := e.writeSections(ctx, archive, m, members); err != nil {
		_ = archive.zstd.Close() // An import misses the last checksums.
		return err
	}
	if err := archive.close(); err != nil {
		return err
	}
	e.Events.Progressf(cluster.StepDone, "export", "", "wrote %s of disks", humanize.IBytes(uint64(m.VolumeBytes)))
	return machine.DeleteUnusedVolumes(ctx, e.Libvirt, e.Record)
}

func (e *Export) writeSections(ctx context.Context, archive *archiveWriter, m manifest, members []member) error {
	if err := writeHead(archive, m, e.files); err != nil {
		return err
	}
	var done int64
	for _, member := range members {
		e.Events.Progressf(cluster.StepWorking, "export", "", "%s of %s written", humanize.IBytes(uint64(done)), humanize.IBytes(uint64(m.VolumeBytes)))
		content := e.Conn.Libvirt.Download(ctx, member.volume)
		if err := errors.Join(archive.add(member.name, member.length, content), content.Close()); err != nil {
			return err
		}
		done += member.length
	}
	return archive.endSection(volumesSums)
}

func writeHead(archive *archiveWriter, m manifest, f files) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err == nil {
		err = archive.addBytes(manifestMember, text)
	}
	for _, name := range f.names() {
		if err == nil {
			err = archive.addBytes(filesPrefix+name, f[name])
		}
	}
	if err != nil {
		return err
	}
	return archive.endSection(filesSums)
}

// members copies the stopped nodes' TPMs into the pool, and lists every volume to write.
func (e *Export) members(ctx context.Context) ([]member, error) {
	state := *e.Record.State()
	pool, err := machine.OpenPool(ctx, e.Libvirt, &state)
	if err != nil {
		return nil, err
	}
	state.Machines = maps.Clone(state.Machines)
	for _, node := range state.Plan.Nodes {
		if storage := state.Machines[node.Name].Storage; state.Plan.TPM {
			if storage.TPM, err = pool.CopyTPM(ctx, e.Record, node); err != nil {
				return nil, err
			}
			state.SetStorage(node.Name, storage)
		}
	}
	return e.measure(ctx, &state)
}

// measure lists a cluster's volumes with their sizes. It has the base image once, which flattened disks would each repeat.
func (e *Export) measure(ctx context.Context, state *record.State) ([]member, error) {
	_, err := machine.OpenPool(ctx, e.Libvirt, state)
	if err != nil {
		return nil, err
	}
	members := []member{{name: volumesPrefix + imageRole, volume: state.Volume(state.ImageVolume)}}
	if state.ImageVolume == "" {
		members[0].volume = hypervisor.Volume{Pool: image.Pool.Name, Name: path.Base(state.BaseImage)}
		if err := e.Libvirt.StartPool(ctx, image.Pool); err != nil {
			return nil, err
		}
	}
	for _, part := range machine.Parts(state) {
		members = append(members, member{name: volumesPrefix + part.Role, volume: state.Volume(part.Volume)})
	}
	for i := range members {
		if members[i].length, err = e.Libvirt.VolumeLength(ctx, members[i].volume); err != nil {
			return nil, err
		}
		if members[i].allocated, err = e.Libvirt.VolumeAllocation(ctx, members[i].volume); err != nil {
			return nil, err
		}
	}
	return members, nil
}
