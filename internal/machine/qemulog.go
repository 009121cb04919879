package machine

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/google/uuid"

	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/hypervisor"
	"github.com/virtshift/virtshift/internal/record"
)

// qemuLogDir is where libvirt keeps a log for each domain name, for ever.
const qemuLogDir = "/var/log/libvirt/qemu"

// qemuLogPool has a fixed UUID so that one left by a killed command is known as ours.
var qemuLogPool = hypervisor.Pool{Name: "virtshift-qemu-logs", UUID: uuid.MustParse("6f1d4c0a-58b7-4e43-9a55-7c1e0b6a2d94")}

// QEMULog is the path of libvirt's own log of a node.
func QEMULog(rec *record.Record, node string) string {
	return path.Join(qemuLogDir, rec.Domain(node).Name+".log")
}

// RemoveQEMULogs deletes libvirt's own logs of nodes whose domains are gone.
func RemoveQEMULogs(ctx context.Context, libvirt *hypervisor.Client, h host.Host, rec *record.Record, nodes []string) (err error) {
	// libvirt allows one pool on a directory.
	unlock, err := host.Lock(ctx, h, "_qemu-logs")
	if err != nil {
		return err
	}
	defer unlock()
	if err := libvirt.StopPool(ctx, qemuLogPool); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		err = errors.Join(err, libvirt.StopPool(ctx, qemuLogPool))
	}()
	if err := libvirt.ViewDirectory(ctx, qemuLogPool, qemuLogDir); err != nil {
		return err
	}

	ours := map[string]bool{}
	for _, node := range nodes {
		ours[path.Base(QEMULog(rec, node))] = true
	}
	// A name that we have given up, or never got to use, may be somebody else's now.
	domains, err := libvirt.Domains(ctx)
	if err != nil {
		return err
	}
	for _, domain := range domains {
		delete(ours, domain.Name+".log")
	}
	logs, err := libvirt.VolumeNames(ctx, qemuLogPool)
	for _, log := range logs {
		if ours[owner(log)] {
			err = errors.Join(err, libvirt.DeleteVolume(ctx, hypervisor.Volume{Pool: qemuLogPool.Name, Name: log}))
		}
	}
	return err
}
