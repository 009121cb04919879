package transfer

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// newestFormat is the last that this release reads. testdata has a sample of each.
const newestFormat = 1

// manifest is what the record knows and the directory's files do not. It has no name of a
// volume and no path: the importer derives those, and the plan, as it would for a new cluster.
type manifest struct {
	Format             int            `json:"format"`
	Name               string         `json:"name"`
	Subnet             netip.Prefix   `json:"subnet"`
	Stage              string         `json:"stage"`
	Nodes              []manifestNode `json:"nodes"`
	InstalledWorkers   int            `json:"installedWorkers"`
	MastersSchedulable bool           `json:"mastersSchedulable"`
	RoutersOnWorkers   bool           `json:"routersOnWorkers"`
	Release            string         `json:"release,omitempty"`
	ReleaseImage       string         `json:"releaseImage,omitempty"`
	ReleaseFrom        string         `json:"releaseFrom,omitempty"`
	CertificatesExpire time.Time      `json:"certificatesExpire,omitzero"`
	// RunningVersion, RunningImage and ConsoleURL are what the cluster last reported. After an upgrade, the first two differ from Release.
	RunningVersion string `json:"runningVersion,omitempty"`
	RunningImage   string `json:"runningImage,omitempty"`
	ConsoleURL     string `json:"consoleURL,omitempty"`
	// Cached says that the nodes look for images in the exporting host's cache first.
	Cached bool `json:"cached,omitempty"`
	// PullSecretPending says that the directory has another pull secret than the cluster, which has not been ready since its own import.
	PullSecretPending bool `json:"pullSecretPending,omitempty"`
	// NVRAMTemplate is only compared, to tell whether a host has the same firmware.
	NVRAMTemplate string `json:"nvramTemplate,omitempty"`
	// ImageCapacity is the size of the base image's disk, and VolumeBytes the length of all volumes.
	ImageCapacity int64 `json:"imageCapacity"`
	VolumeBytes   int64 `json:"volumeBytes"`
	// AllocatedBytes is the space that the volumes took at the source. It is zero in the exports of earlier releases.
	AllocatedBytes int64 `json:"allocatedBytes,omitempty"`
	// Created tells two exports of one cluster apart.
	Created time.Time `json:"created,omitzero"`
}

type manifestNode struct {
	Name      string     `json:"name"`
	IP        netip.Addr `json:"ip"`
	MAC       string     `json:"mac"`
	CPUs      int        `json:"cpus"`
	MemoryMiB int64      `json:"memoryMiB"`
	// DisksGiB and Layers have the system disk first.
	DisksGiB []int64  `json:"disksGiB"`
	Layers   []int    `json:"layers"`
	NICs     []string `json:"nics,omitempty"`
}

func describe(state *record.State) manifest {
	m := manifest{
		Format: newestFormat, Name: state.Plan.Name, Subnet: state.Plan.Network.CIDR, Stage: string(state.Stage),
		InstalledWorkers: state.InstalledWorkers, MastersSchedulable: state.Plan.MastersSchedulable, RoutersOnWorkers: state.Plan.RoutersOnWorkers,
		Release: state.Release.Version, ReleaseImage: state.Release.Image, ReleaseFrom: state.Release.From,
		RunningVersion: state.Running.Version, RunningImage: state.Running.Image, ConsoleURL: state.ConsoleURL,
		CertificatesExpire: state.CertificatesExpire, Cached: len(state.Cached) > 0, ImageCapacity: state.BaseImageBytes,
		PullSecretPending: state.PullSecretPending,
	}
	for _, node := range state.Plan.Nodes {
		entry := manifestNode{node.Name, node.IP, node.MAC, node.CPUs, node.MemoryMiB, []int64{node.DiskGiB}, machine.LayerCounts(state, node.Name), nil}
		for _, disk := range node.Disks.Items() {
			entry.DisksGiB = append(entry.DisksGiB, disk.SizeGiB)
		}
		for _, nic := range node.NICs.Items() {
			entry.NICs = append(entry.NICs, nic.Network)
		}
		m.Nodes = append(m.Nodes, entry)
	}
	return m
}

var (
	validName    = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,252}$`)
	validRelease = regexp.MustCompile(`^(\w[\w.+-]{0,99})?$`)
	// validAddress is printable ASCII with no space, as an image's name and a URL are.
	validAddress = regexp.MustCompile(`^[!-~]{0,1000}$`)
)

// parseManifest reads the format first, since a newer one may have given a key another type.
func parseManifest(source string, text []byte) (m manifest, err error) {
	var header struct{ Format int }
	if err = json.Unmarshal(text, &header); header.Format > newestFormat {
		return m, fault.Invalid("%s was exported by a newer virtshift: it has format version %d and this release reads up to %d", source, header.Format, newestFormat).Remedy("upgrade virtshift")
	}
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if err == nil {
		_, err = cluster.ParseStage(m.Stage)
	}
	if err == nil && (m.Format < 1 || !validName.MatchString(m.Name) || !validRelease.MatchString(m.Release) || m.ImageCapacity <= 0 || m.VolumeBytes <= 0) {
		err = errors.New("its format, name, release or sizes are not valid")
	}
	if err == nil && (!validRelease.MatchString(m.RunningVersion) || !validAddress.MatchString(m.RunningImage) || !validAddress.MatchString(m.ConsoleURL)) {
		err = errors.New("its runningVersion, runningImage or consoleURL is not valid")
	}
	if err == nil && (!validAddress.MatchString(m.ReleaseImage) || m.AllocatedBytes < 0) {
		err = errors.New("its releaseImage or allocatedBytes is not valid")
	}
	if err != nil {
		return m, fault.Invalid("%s in %s cannot be used: %w", manifestMember, source, err).Remedy("export the cluster again")
	}
	return m, nil
}

// release is what the imported cluster is pinned to. The programs of a published version come from its publisher.
// The programs of a release image would come from whatever registry the file names, so such a release is dropped.
func (m manifest) release() record.Release {
	if m.ReleaseFrom != "" {
		return record.Release{}
	}
	return record.Release{Version: m.Release, Image: m.ReleaseImage}
}

// plan lays the cluster out as its config would, and wants the manifest's nodes to be in that.
func (m manifest) plan(spec *cluster.Spec) (cluster.Plan, error) {
	const shortestPrefix, longestPrefix = 8, 29
	if spec.Name != m.Name || m.Subnet.Addr().Is4() && (m.Subnet.Bits() < shortestPrefix || m.Subnet.Bits() > longestPrefix) {
		return cluster.Plan{}, fmt.Errorf("the config is not that of cluster %s on %s", m.Name, m.Subnet)
	}
	plan, err := cluster.NewPlan(spec, m.Subnet)
	if err != nil {
		return plan, err
	}
	if !slices.ContainsFunc(m.Nodes, func(n manifestNode) bool { return n.Name == string(cluster.RoleBootstrap) }) {
		plan = plan.WithNodes(plan.NodesOf(cluster.RoleMaster))
	}
	if plan, err = plan.WithWorkers(len(m.Nodes)-len(plan.NodesOf(cluster.RoleBootstrap, cluster.RoleMaster)), spec.Worker); err != nil {
		return plan, err
	}
	nodes := slices.Clone(plan.Nodes)
	for i, n := range m.Nodes {
		if n.Name != nodes[i].Name || n.IP != nodes[i].IP || n.MAC != nodes[i].MAC || !n.hasValidHardware(plan) {
			return plan, fmt.Errorf("node %.40q does not fit the config", n.Name)
		}
		size := cluster.Size{CPUs: n.CPUs, MemoryMiB: n.MemoryMiB, DiskGiB: n.DisksGiB[0]}
		nodes[i] = cluster.Overrides{n.Name: {Size: size, DisksGiB: n.DisksGiB[1:], NICs: append([]string{}, n.NICs...)}}.Apply(nodes[i])
	}
	plan.MastersSchedulable, plan.RoutersOnWorkers, plan.Notes = m.MastersSchedulable, m.RoutersOnWorkers, []string{}
	return plan.WithNodes(nodes), nil
}

func (n manifestNode) hasValidHardware(plan cluster.Plan) bool {
	const mostExtras, largestNumber = 8, 1 << 24
	within := func(n, most int64) bool { return 1 <= n && n <= most }
	return within(int64(n.CPUs), largestNumber) && within(n.MemoryMiB, largestNumber) &&
		within(int64(len(n.DisksGiB)), 1+mostExtras) && len(n.Layers) == len(n.DisksGiB) && len(n.NICs) <= mostExtras &&
		within(slices.Min(n.DisksGiB), slices.Max(n.DisksGiB)) && slices.Max(n.DisksGiB) <= largestNumber &&
		slices.Min(n.Layers) >= 1 && slices.Max(n.Layers) < machine.MaxChain &&
		!slices.ContainsFunc(n.NICs, func(network string) bool { return !slices.Contains(plan.ExtraNetworks, network) })
}
