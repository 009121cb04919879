package target

import (
	"cmp"
	"context"
	"errors"
	"net/url"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/clusternet"
	"github.com/virtshift/virtshift/internal/libvirt/image"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/converge"
	"github.com/virtshift/virtshift/internal/workflow/hostservice"
	"github.com/virtshift/virtshift/internal/workflow/media"
	"github.com/virtshift/virtshift/internal/workflow/members"
	"github.com/virtshift/virtshift/internal/workflow/project"
)

// Locked is a cluster whose lock is held.
type Locked struct {
	converge.Cluster
	Conn  *Connection
	Files *project.Files
}

// OpenWriter finds an existing cluster and takes its lock. The caller closes it.
func OpenWriter(ctx context.Context, ref Ref, events cluster.Sink) (*Locked, error) {
	dir, name, uri, err := ref.resolve()
	if err != nil {
		return nil, err
	}
	conn, err := Connect(ctx, uri)
	if err != nil {
		return nil, err
	}
	conn.LockTimeout, conn.Program = ref.LockTimeout, ref.Program
	l, err := conn.lock(ctx, name, ref.Dir, dir, events)
	if errors.Is(err, record.ErrNoCluster) {
		l.Record.Close()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return l, nil
}

// LockProject takes the lock of a project's cluster, which need not exist yet. Closing the result closes c.
func (c *Connection) LockProject(ctx context.Context, p *project.Project, events cluster.Sink) (*Locked, error) {
	c.namedByFlag = p.NameFlag != ""
	l, err := c.lock(ctx, p.Spec.Name, p.Dir, p.Dir, events)
	if err != nil && !errors.Is(err, record.ErrNoCluster) {
		return nil, err
	}
	l.Media = media.FromProject{Installed: media.Installed{Record: l.Record, Files: l.Files, Events: events}, Project: p, Images: c.Images(p.Spec.StoragePath, events), Service: c.Service(events)}
	return l, nil
}

// Images is the host's cache of base images.
func (c *Connection) Images(storagePath string, events cluster.Sink) image.Store {
	return image.Store{Libvirt: c.Libvirt, Host: c.Host, StoragePath: storagePath, Events: events}
}

// Service is the host's.
func (c *Connection) Service(events cluster.Sink) hostservice.Service {
	service := hostservice.Service{Host: c.Host, Program: cmp.Or(c.Program, "virtshift"), Events: events}
	// A user's session sees none of the system's networks, and would empty the service's table.
	if uri, err := url.Parse(c.URI); err == nil && uri.Path != "/session" {
		service.Records = c.Libvirt
	}
	return service
}

// LockName takes the lock of a name, whichever cluster has it, if any does. Closing the result closes c.
func (c *Connection) LockName(ctx context.Context, name string, events cluster.Sink) (*Locked, error) {
	writer, err := record.Lock(ctx, c.Libvirt, c.Host, name, c.LockTimeout)
	if err != nil {
		return nil, err
	}
	files := &project.Files{}
	if state := writer.State(); state != nil {
		files = project.FilesOf(state, state.Dir)
	}
	return c.locked(writer, files, events), nil
}

// lock keeps the lock if its error matches record.ErrNoCluster. ownDir is empty unless the cluster was named by its directory.
func (c *Connection) lock(ctx context.Context, name, dir, ownDir string, events cluster.Sink) (*Locked, error) {
	writer, err := record.Lock(ctx, c.Libvirt, c.Host, name, 0)
	if errors.Is(err, host.ErrLocked) && c.LockTimeout > 0 {
		events.Progressf(cluster.StepNote, "lock", "", "another command is changing cluster %s; waiting up to %s", name, c.LockTimeout)
		writer, err = record.Lock(ctx, c.Libvirt, c.Host, name, c.LockTimeout)
	}
	if err != nil {
		return nil, err
	}
	files := &project.Files{Dir: ownDir}
	if state := writer.State(); state == nil {
		err = c.explainAbsence(ctx, name, ownDir)
	} else {
		files, err = c.filesOf(state, dir, ownDir != "")
	}
	if err != nil && !errors.Is(err, record.ErrNoCluster) {
		writer.Close()
		return nil, err
	}
	return c.locked(writer, files, events), err
}

// WhileLocked runs change under the lock of a cluster that was opened for reading, if the lock is free.
func (c *Cluster) WhileLocked(ctx context.Context, events cluster.Sink, change func(converge.Cluster) error) error {
	writer, err := record.TryLock(ctx, c.Libvirt, c.Host, c.State.Plan.Name)
	if err != nil {
		return err
	}
	defer writer.Close()
	if err := record.NewReader(c.Libvirt, c.State).Check(writer.State()); err != nil {
		return err
	}
	return change(c.locked(writer, c.Files, events).Cluster)
}

func (c *Connection) locked(writer *record.Writer, files *project.Files, events cluster.Sink) *Locked {
	return &Locked{Conn: c, Files: files, Cluster: converge.Cluster{
		Libvirt: c.Libvirt, Host: c.Host, Record: writer, Events: events, Prove: clusternet.Prove, Service: c.Service(events),
		Media:   media.Installed{Record: writer, Files: files, Events: events},
		Members: members.Members{Files: files, Host: c.Host, Libvirt: c.Libvirt, Events: events},
	}}
}

// View is the cluster as its record has it now, for what only reads. It needs no closing of its own.
func (l *Locked) View() *Cluster {
	return &Cluster{Connection: l.Conn, State: l.Record.State(), Files: l.Files}
}

// ClaimDirectory tells the record where the cluster's directory has been moved to, if it has.
func (l *Locked) ClaimDirectory(ctx context.Context) error {
	if l.Files.Dir == l.Record.State().Dir {
		return nil
	}
	l.Events.Progressf(cluster.StepNote, "plan", "", "the cluster's directory has moved from %s to %s", l.Record.State().Dir, l.Files.Dir)
	var spec *cluster.Spec
	if p, err := project.Load(l.Files.Dir, ""); err == nil { // A cluster starts even if its config is broken.
		spec = p.Spec
	}
	return l.Record.Update(ctx, func(state *record.State) error {
		state.MoveTo(l.Files.Dir, spec)
		return nil
	})
}

// Close gives up the lock and ends the connection.
func (l *Locked) Close() {
	l.Record.Close()
	l.Conn.Close()
}
