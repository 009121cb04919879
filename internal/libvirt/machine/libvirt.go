// Package machine makes, finds and removes a node's volumes and domain.
package machine

import (
	"context"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// Libvirt is the part of *hypervisor.Client that nodes need. Tests put one in memory in its place.
type Libvirt interface {
	Domains
	Storage
	NetworkByName(ctx context.Context, name string) (hypervisor.Network, error)
	NetworkActive(context.Context, hypervisor.Network) (bool, error)
	StartTransientNetwork(ctx context.Context, n hypervisor.Network, bridge string) error
	StopNetwork(context.Context, hypervisor.Network) error
}

// Domains are the calls on virtual machines.
type Domains interface {
	Domains(context.Context) ([]hypervisor.Domain, error)
	DomainStatus(context.Context, hypervisor.Domain) (hypervisor.Status, error)
	DomainMemory(context.Context, hypervisor.Domain) (hypervisor.Memory, error)
	DomainXML(context.Context, hypervisor.Domain) (*libvirtxml.Domain, error)
	DomainDefinition(context.Context, hypervisor.Domain) (*libvirtxml.Domain, error)
	DefineDomain(context.Context, *libvirtxml.Domain) error
	RunDomain(context.Context, hypervisor.Domain) error
	PauseDomain(context.Context, hypervisor.Domain) error
	ShutDownDomain(context.Context, hypervisor.Domain) error
	ForceOffDomain(context.Context, hypervisor.Domain) error
	RemoveDomain(context.Context, hypervisor.Domain) error
	UpdateLiveInterface(context.Context, hypervisor.Domain, *libvirtxml.DomainInterface) error
	Snapshot(context.Context, hypervisor.Domain, *libvirtxml.DomainSnapshot) error
	AbortJob(context.Context, hypervisor.Domain) error
	SnapshotNames(context.Context, hypervisor.Domain) ([]string, error)
	QEMUVersion(context.Context) (hypervisor.Version, error)
	SavedDomainXML(ctx context.Context, path string) (*libvirtxml.Domain, error)
	RestorePaused(ctx context.Context, path string, definition *libvirtxml.Domain) error
	DiscardManagedSave(context.Context, hypervisor.Domain) error
	StartPausedDomain(context.Context, *libvirtxml.Domain) error
	StartCommit(ctx context.Context, d hypervisor.Domain, disk, top, base string) error
	HasBlockJob(ctx context.Context, d hypervisor.Domain, disk string) (bool, error)
	EndBlockJob(ctx context.Context, d hypervisor.Domain, disk string, pivot bool) error
}

// Storage are the calls on pools and volumes.
type Storage interface {
	Pools(context.Context) ([]hypervisor.Pool, error)
	PoolActive(context.Context, hypervisor.Pool) (bool, error)
	PoolXML(context.Context, hypervisor.Pool) (*libvirtxml.StoragePool, error)
	DefinePool(ctx context.Context, p hypervisor.Pool, dir string) error
	ViewDirectory(ctx context.Context, p hypervisor.Pool, dir string) (hypervisor.Pool, error)
	StartPool(context.Context, hypervisor.Pool) error
	RefreshPool(context.Context, hypervisor.Pool) error
	StopPool(context.Context, hypervisor.Pool) error
	RemovePool(context.Context, hypervisor.Pool) error
	VolumeNames(context.Context, hypervisor.Pool) ([]string, error)
	VolumeXML(context.Context, hypervisor.Volume) (*libvirtxml.StorageVolume, error)
	VolumeLength(context.Context, hypervisor.Volume) (int64, error)
	VolumeAllocation(context.Context, hypervisor.Volume) (int64, error)
	CreateFile(ctx context.Context, p hypervisor.Pool, name string) error
	CreateOverlay(ctx context.Context, p hypervisor.Pool, name, backingPath string, capacityBytes int64) error
	GrowVolume(ctx context.Context, v hypervisor.Volume, capacityBytes int64) error
	MakeDirectory(ctx context.Context, p hypervisor.Pool, dir string) error
	WriteVolume(context.Context, hypervisor.Volume, []byte) error
	ReadVolume(ctx context.Context, v hypervisor.Volume, offset, length int64) ([]byte, error)
	DeleteVolume(context.Context, hypervisor.Volume) error
}
