package machine

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/google/uuid"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// libvirt keeps a TPM's state in this file, in a directory for the domain which goes with that.
const (
	tpmDir  = "/var/lib/libvirt/swtpm"
	tpmFile = "tpm2-00.permall"
)

// tpmPool is a transient view of that directory.
func tpmPool(rec *record.State, node string) (pool hypervisor.Pool, dir string) {
	domain := rec.Domain(node).UUID
	return hypervisor.Pool{Name: fmt.Sprintf("virtshift-%.8s-tpm", domain), UUID: uuid.NewSHA1(domain, []byte("tpm"))}, path.Join(tpmDir, domain.String(), "tpm2")
}

// RemoveDomain also ends a view of the node's TPM that a killed command has left.
func RemoveDomain(ctx context.Context, libvirt Libvirt, rec *record.State, node string) error {
	if view, _ := tpmPool(rec, node); rec.Plan.TPM {
		if err := libvirt.StopPool(ctx, view); err != nil {
			return err
		}
	}
	return libvirt.RemoveDomain(ctx, rec.Domain(node))
}

// copyFile copies bytes, whatever format libvirt takes them for.
func (p *Pool) copyFile(ctx context.Context, from hypervisor.Volume, pool hypervisor.Pool, name string) error {
	length, err := p.libvirt.VolumeLength(ctx, from)
	if err != nil {
		return err
	}
	content, err := p.libvirt.ReadVolume(ctx, from, 0, length)
	if err != nil {
		return err
	}
	// An upload does not shorten a file.
	to := hypervisor.Volume{Pool: pool.Name, Name: name}
	if err := p.libvirt.DeleteVolume(ctx, to); err != nil {
		return err
	}
	if err := p.libvirt.CreateFile(ctx, pool, name); err != nil {
		return err
	}
	return p.libvirt.WriteVolume(ctx, to, content)
}

// saveTPM is for a stopped node. A running one's state is in its saved memory.
func (p *Pool) saveTPM(ctx context.Context, rec *record.State, node cluster.Node, volume string) error {
	if waiting := rec.Machines[node.Name].TPM; waiting != "" {
		return p.copyFile(ctx, rec.Volume(waiting), rec.Pool(), volume)
	}
	view, dir := tpmPool(rec, node.Name)
	if _, err := p.libvirt.ViewDirectory(ctx, view, dir); err != nil {
		return err
	}
	return errors.Join(p.copyFile(ctx, hypervisor.Volume{Pool: view.Name, Name: tpmFile}, rec.Pool(), volume), p.libvirt.StopPool(ctx, view))
}

// ResetTPM deletes the state of a stopped node's TPM, so that swtpm makes a new TPM at the next start.
func ResetTPM(ctx context.Context, libvirt Storage, rec *record.State, node cluster.Node) error {
	view, dir := tpmPool(rec, node.Name)
	if _, err := libvirt.ViewDirectory(ctx, view, dir); err != nil {
		return err
	}
	return errors.Join(libvirt.DeleteVolume(ctx, hypervisor.Volume{Pool: view.Name, Name: tpmFile}), libvirt.StopPool(ctx, view))
}

// loadTPM leaves it to libvirt to give the file its owner and label, as it does at each start.
func (p *Pool) loadTPM(ctx context.Context, rec *record.State, node cluster.Node, volume string) error {
	view, dir := tpmPool(rec, node.Name)
	if err := p.libvirt.MakeDirectory(ctx, view, dir); err != nil {
		return err
	}
	return errors.Join(p.copyFile(ctx, rec.Volume(volume), view, tpmFile), p.libvirt.StopPool(ctx, view))
}
