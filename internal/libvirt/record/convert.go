package record

import (
	"cmp"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/arch"
)

func store(r *State) storedState {
	plan, config := r.Plan, r.Config
	stored := storedState{
		UUID: r.UUID, Dir: r.Dir, Created: r.Created, Stage: string(r.Stage), Reached: string(r.Reached),
		Plan: storedPlan{
			Name: plan.Name, Domain: plan.Domain, PeakMemoryMiB: plan.PeakMemoryMiB, Notes: plan.Notes, Nodes: each(plan.Nodes, storeNode),
			Network:            storedNetwork{plan.Network.Name, plan.Network.CIDR, plan.Network.CIDR6, plan.Network.Bridge, each(plan.Network.DNSMasqOptions, storeOption)},
			MastersSchedulable: plan.MastersSchedulable, RoutersOnWorkers: plan.RoutersOnWorkers, LoadBalancer: plan.LoadBalancer,
			RoutersSeenOn: plan.RoutersSeenOn,
			Architecture:  unless(plan.Architecture, arch.Default), Firmware: string(unless(plan.Firmware, cluster.FirmwareBIOS)), TPM: plan.TPM, ExtraNetworks: plan.ExtraNetworks,
		},
		PoolUUID: r.PoolUUID, PoolPath: r.PoolPath, Volumes: r.Volumes, Machines: eachValue(r.Machines, storeMachine), PendingRemoval: each(r.PendingRemoval, storeNode),
		BaseImage: r.BaseImage, BaseImageBytes: r.BaseImageBytes, ImageVolume: r.ImageVolume, Emulated: r.Emulated, Assets: r.Assets,
		AssetsExpire: r.AssetsExpire, CertificatesExpire: r.CertificatesExpire, Release: storedRelease(r.Release), Cached: r.Cached,
		storedContents: storeContents(r.Contents), PausedSince: r.PausedSince, ConsoleURL: r.ConsoleURL, Exposed: r.Exposed, Resized: each(r.Resized, storeNode),
		Config: storedConfig{
			config.BaseDomain, config.Masters, config.Workers, storedSize(config.Bootstrap), storedSize(config.Master), storedSize(config.Worker), eachValue(config.Overrides, storeOverride),
			config.MachineNetwork, config.Bridge, each(config.DNSMasqOptions, storeOption), config.StoragePath, config.Image, config.Release,
		},
		InstalledWorkers: r.InstalledWorkers, WorkersDeferred: r.WorkersDeferred, Removing: r.Removing,
		Importing: r.Importing, DomainUnregistered: r.DomainUnregistered, StoppedForExport: r.StoppedForExport,
		Snapshots: each(r.Snapshots, storeSnapshot), Layers: r.Layers, Saving: r.Saving, Restoring: r.Restoring, Merging: r.Merging,
		DisksOnly: r.DisksOnly,
	}
	if before := r.BeforeRestore; before != nil {
		stored.BeforeRestore = &storedBeforeRestore{each(before.Nodes, storeNode), eachValue(before.Machines, storeMachine), before.Running, storeContents(before.Contents)}
	}
	return stored
}

func (s storedState) load() *State {
	plan, config := s.Plan, s.Config
	r := &State{
		UUID: s.UUID, Dir: s.Dir, Created: s.Created, Stage: cluster.Stage(s.Stage), Reached: cluster.Stage(s.Reached),
		Plan: cluster.Plan{
			Name: plan.Name, Domain: plan.Domain, Release: s.Release.Version, Notes: plan.Notes, MastersSchedulable: plan.MastersSchedulable, RoutersOnWorkers: plan.RoutersOnWorkers, LoadBalancer: plan.LoadBalancer,
			RoutersSeenOn: plan.RoutersSeenOn,
			Architecture:  cmp.Or(plan.Architecture, arch.Default), Firmware: cmp.Or(cluster.Firmware(plan.Firmware), cluster.FirmwareBIOS), TPM: plan.TPM, ExtraNetworks: plan.ExtraNetworks,
			Network: cluster.Network{Name: plan.Network.Name, CIDR: plan.Network.CIDR, CIDR6: plan.Network.CIDR6, Bridge: plan.Network.Bridge, DNSMasqOptions: each(plan.Network.DNSMasqOptions, storedOption.load)},
		}.WithNodes(each(plan.Nodes, storedNode.load)),
		PoolUUID: s.PoolUUID, PoolPath: s.PoolPath, Volumes: s.Volumes, Machines: eachValue(s.Machines, storedMachine.load), PendingRemoval: each(s.PendingRemoval, storedNode.load),
		BaseImage: s.BaseImage, BaseImageBytes: s.BaseImageBytes, ImageVolume: s.ImageVolume, Emulated: s.Emulated, Assets: s.Assets,
		AssetsExpire: s.AssetsExpire, Release: Release(s.Release), Cached: s.Cached,
		Contents: s.contents(s.CertificatesExpire), PausedSince: s.PausedSince, ConsoleURL: s.ConsoleURL, Exposed: s.Exposed, Resized: each(s.Resized, storedNode.load),
		Config: Config{
			config.BaseDomain, config.Masters, config.Workers, cluster.Size(config.Bootstrap), cluster.Size(config.Master), cluster.Size(config.Worker), eachValue(config.Overrides, storedOverride.load),
			config.MachineNetwork, config.Bridge, each(config.DNSMasqOptions, storedOption.load), config.StoragePath, config.Image, config.Release,
		},
		InstalledWorkers: s.InstalledWorkers, WorkersDeferred: s.WorkersDeferred, Removing: s.Removing,
		Importing: s.Importing, DomainUnregistered: s.DomainUnregistered, StoppedForExport: s.StoppedForExport,
		Snapshots: each(s.Snapshots, storedSnapshot.load), Layers: s.Layers, Saving: s.Saving, Restoring: s.Restoring, Merging: s.Merging,
		DisksOnly: s.DisksOnly,
	}
	if before := s.BeforeRestore; before != nil {
		r.BeforeRestore = &BeforeRestore{each(before.Nodes, storedNode.load), eachValue(before.Machines, storedMachine.load), before.Running, before.contents(time.Time{})}
	}
	return r
}

func storeContents(c Contents) storedContents {
	return storedContents{
		Version:           c.Running.Version,
		RunningImage:      c.Running.Image,
		ConfigDigest:      c.ConfigDigest,
		Paused:            c.Paused,
		Stale:             c.Stale,
		ConfiguredWorkers: c.ConfiguredWorkers,
		PullSecretPending: c.PullSecretPending,
	}
}

func (c storedContents) contents(certificatesExpire time.Time) Contents {
	return Contents{
		Running:            Release{Version: c.Version, Image: c.RunningImage},
		CertificatesExpire: certificatesExpire,
		ConfigDigest:       c.ConfigDigest,
		Paused:             c.Paused,
		Stale:              c.Stale,
		ConfiguredWorkers:  c.ConfiguredWorkers,
		PullSecretPending:  c.PullSecretPending,
	}
}

func storeNode(n cluster.Node) storedNode {
	return storedNode{n.Name, string(n.Role), n.IP, n.MAC, storedSize(n.Size), n.IPv6,
		each(n.Disks.Items(), func(d cluster.Disk) storedDisk { return storedDisk(d) }), each(n.NICs.Items(), func(nic cluster.NIC) storedNIC { return storedNIC(nic) })}
}

func (n storedNode) load() cluster.Node {
	return cluster.Node{
		Name: n.Name, Role: cluster.Role(n.Role), IP: n.IP, IPv6: n.IPv6, MAC: n.MAC, Size: cluster.Size(n.storedSize),
		Disks: cluster.ListOf(each(n.Disks, func(d storedDisk) cluster.Disk { return cluster.Disk(d) })...),
		NICs:  cluster.ListOf(each(n.NICs, func(nic storedNIC) cluster.NIC { return cluster.NIC(nic) })...),
	}
}

func storeOverride(o cluster.Override) storedOverride {
	return storedOverride{storedSize(o.Size), o.DisksGiB, o.NICs}
}

func (o storedOverride) load() cluster.Override {
	return cluster.Override{Size: cluster.Size(o.storedSize), DisksGiB: o.DisksGiB, NICs: o.NICs}
}

// unless leaves a default out.
func unless[T comparable](value, usual T) (stored T) {
	if value != usual {
		stored = value
	}
	return stored
}

func storeOption(o cluster.DNSMasqOption) storedOption { return storedOption(o) }
func (o storedOption) load() cluster.DNSMasqOption     { return cluster.DNSMasqOption(o) }

func storeMachine(m Machine) storedMachine {
	return storedMachine{
		storedStorage(m.Storage), m.Refit, m.Booted, m.FirstBoot, m.Started, m.Resumed, m.ClockBehind, m.LeftOff, storedKeptSizes(m.Kept),
	}
}

func (m storedMachine) load() Machine {
	return Machine{
		Storage(m.storedStorage), m.Refit, m.Booted, m.FirstBoot, m.Started, m.Resumed, m.ClockBehind, m.LeftOff, KeptSizes(m.Kept),
	}
}

func storeSnapshot(s Snapshot) storedSnapshot {
	return storedSnapshot{s.Name, s.Created, string(s.Reached), each(s.Nodes, func(n SnapshotNode) storedSnapshotNode {
		return storedSnapshotNode{storeNode(n.Node), storedStorage(n.Storage), n.Memory, n.MemoryBytes}
	}), s.CertificatesExpire, storeContents(s.Contents), storedHost(s.Host)}
}

func (s storedSnapshot) load() Snapshot {
	return Snapshot{s.Name, s.Created, cluster.Stage(s.Reached), each(s.Nodes, func(n storedSnapshotNode) SnapshotNode {
		return SnapshotNode{n.load(), Storage(n.storedStorage), n.Memory, n.MemoryBytes}
	}), s.contents(s.CertificatesExpire), Host(s.Host)}
}

func each[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func eachValue[From, To any](items map[string]From, convert func(From) To) map[string]To {
	converted := make(map[string]To, len(items))
	for key, item := range items {
		converted[key] = convert(item)
	}
	return converted
}
