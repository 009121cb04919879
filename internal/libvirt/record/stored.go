package record

import (
	"net/netip"
	"time"

	"github.com/google/uuid"
)

// The types here are the stored format, and share nothing with the public ones.
//
// An older release drops the keys that it does not know when it rewrites a
// record, and deletes the volumes that it cannot account for. So each new field
// gets a tag `format:"N"`: the lowest format that may be stamped on a record in
// which that field is set. N is 1 only if losing the field harms nothing.

type storedState struct {
	UUID             uuid.UUID                `json:"uuid"`
	Dir              string                   `json:"dir"`
	Created          time.Time                `json:"created"`
	Plan             storedPlan               `json:"plan"`
	Stage            string                   `json:"stage"`
	Reached          string                   `json:"reached,omitempty"`
	PoolUUID         uuid.UUID                `json:"poolUUID"`
	PoolPath         string                   `json:"poolPath"`
	Volumes          []string                 `json:"volumes"`
	Machines         map[string]storedMachine `json:"machines"`
	PendingRemoval   []storedNode             `json:"departing,omitempty"`
	BaseImage        string                   `json:"baseImage,omitempty"`
	BaseImageBytes   int64                    `json:"baseImageBytes,omitempty"`
	Emulated         bool                     `json:"emulated,omitempty"`
	Assets           string                   `json:"assets,omitempty"`
	AssetsExpire     time.Time                `json:"certificatesExpire,omitzero"`
	Config           storedConfig             `json:"config"`
	InstalledWorkers int                      `json:"installedWorkers"`
	WorkersDeferred  bool                     `json:"workersDeferred,omitempty"`
	Removing         bool                     `json:"removing,omitempty"`
	Snapshots        []storedSnapshot         `json:"snapshots,omitempty"`
	Layers           map[string]string        `json:"layers,omitempty"`
	Saving           string                   `json:"saving,omitempty"`
	Restoring        string                   `json:"restoring,omitempty"`
	// A release that loses this finishes the restore, as it always did.
	BeforeRestore *storedBeforeRestore `json:"beforeRestore,omitempty" format:"1"`
	// Without this, the date is estimated.
	CertificatesExpire time.Time `json:"nodeCertificatesExpire,omitzero" format:"1"`
	// Nodes that have booted need no installer, and without the cache they pull from the source.
	Release storedRelease `json:"release,omitzero" format:"1"`
	Cached  []string      `json:"cached,omitempty" format:"1"`
	// The next wait learns these again.
	storedContents
	PausedSince time.Time `json:"pausedSince,omitzero" format:"1"`
	ConsoleURL  string    `json:"consoleURL,omitempty" format:"1"`
	// Without this, the cluster is no longer exposed.
	Exposed     netip.Addr   `json:"exposed,omitzero" format:"1"`
	Resized     []storedNode `json:"resized,omitempty" format:"2"`
	Merging     bool         `json:"merging,omitempty" format:"2"`
	ImageVolume string       `json:"imageVolume,omitempty" format:"2"`
	// Without these, the user finishes an interrupted import or export with start.
	Importing        string `json:"importing,omitempty" format:"1"`
	StoppedForExport bool   `json:"stoppedForExport,omitempty" format:"1"`
	// A release that loses this would hand the domain to the cluster.
	DomainUnregistered bool `json:"domainUnregistered,omitempty" format:"3"`
	// A release that loses this finishes the restore with the memory, or goes back.
	DisksOnly bool `json:"disksOnly,omitempty" format:"1"`
}

// storedContents leaves out the certificates' expiry, whose key differs between a cluster and a snapshot.
type storedContents struct {
	Version      string        `json:"version,omitempty" format:"1"`
	RunningImage string        `json:"runningImage,omitempty" format:"1"`
	ConfigDigest string        `json:"configDigest,omitempty" format:"1"`
	Paused       time.Duration `json:"paused,omitempty" format:"1"`
	Stale        bool          `json:"stale,omitempty" format:"1"`
	// A release that loses this would leave the exporter's login in use.
	PullSecretPending bool `json:"pullSecretPending,omitempty" format:"3"`
	// Without this, the count is estimated.
	ConfiguredWorkers *int `json:"configuredWorkers,omitempty" format:"1"`
}

type storedRelease struct {
	Version string `json:"version" format:"1"`
	Image   string `json:"image" format:"1"`
	From    string `json:"from,omitempty" format:"1"`
}

type storedPlan struct {
	Name          string        `json:"name"`
	Domain        string        `json:"domain"`
	Network       storedNetwork `json:"network"`
	PeakMemoryMiB int64         `json:"peakMemoryMiB"`
	Notes         []string      `json:"notes"`
	Nodes         []storedNode  `json:"nodes"`
	// Records is always null: they follow from the nodes, and would be most of the size.
	Records            []struct{} `json:"records"`
	MastersSchedulable bool       `json:"mastersSchedulable"`
	RoutersOnWorkers   bool       `json:"routersOnWorkers,omitempty"`
	// Without this, *.apps names every node where a router can run, until the next wait.
	RoutersSeenOn []string `json:"routersSeenOn,omitempty" format:"1"`
	// Without this, DNS would name a balancer that has stopped listening.
	LoadBalancer bool `json:"loadBalancer,omitempty" format:"2"`
	// These are empty for amd64 and for a BIOS.
	Architecture  string   `json:"architecture,omitempty" format:"2"`
	Firmware      string   `json:"firmware,omitempty" format:"2"`
	TPM           bool     `json:"tpm,omitempty" format:"2"`
	ExtraNetworks []string `json:"networks,omitempty" format:"2"`
}

type storedNetwork struct {
	Name           string         `json:"name"`
	CIDR           netip.Prefix   `json:"cidr"`
	CIDR6          netip.Prefix   `json:"cidr6,omitzero" format:"2"`
	Bridge         string         `json:"bridge"`
	DNSMasqOptions []storedOption `json:"dnsmasqOptions,omitempty"`
}

type storedOption struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type storedNode struct {
	Name string     `json:"name"`
	Role string     `json:"role"`
	IP   netip.Addr `json:"ip"`
	MAC  string     `json:"mac"`
	storedSize
	IPv6  netip.Addr   `json:"ipv6,omitzero" format:"2"`
	Disks []storedDisk `json:"disks,omitempty" format:"2"`
	NICs  []storedNIC  `json:"nics,omitempty" format:"2"`
}

type storedDisk struct {
	SizeGiB int64  `json:"sizeGiB"`
	Serial  string `json:"serial"`
}

type storedNIC struct {
	Network string `json:"network"`
	MAC     string `json:"mac"`
}

// A list that is null changes nothing, unlike one that is empty.
type storedOverride struct {
	storedSize
	DisksGiB []int64  `json:"disksGiB"`
	NICs     []string `json:"nics"`
}

type storedStorage struct {
	Disk       string   `json:"disk"`
	ExtraDisks []string `json:"extraDisks,omitempty" format:"2"`
	NVRAM      string   `json:"nvram,omitempty" format:"2"`
	TPM        string   `json:"tpm,omitempty" format:"2"`
}

type storedSize struct {
	CPUs      int   `json:"cpus"`
	MemoryMiB int64 `json:"memoryMiB"`
	DiskGiB   int64 `json:"diskGiB"`
}

type storedMachine struct {
	storedStorage
	Refit     bool      `json:"refit,omitempty" format:"2"`
	Booted    bool      `json:"booted,omitempty"`
	FirstBoot bool      `json:"firstBoot,omitempty"`
	Started   time.Time `json:"started,omitzero"`
	// These last only until the cluster is ready.
	Resumed     time.Time `json:"resumed,omitzero" format:"1"`
	ClockBehind bool      `json:"clockBehind,omitempty" format:"1"`
	// A release that loses this starts the node, as it always did.
	LeftOff bool `json:"leftOff,omitempty" format:"1"`
	// A release that loses this sets both sizes, as it always did.
	Kept storedKeptSizes `json:"kept,omitzero" format:"1"`
}

type storedKeptSizes struct {
	CPUs   bool `json:"cpus,omitempty"`
	Memory bool `json:"memory,omitempty"`
}

type storedConfig struct {
	BaseDomain     string                    `json:"baseDomain"`
	Masters        int                       `json:"masters"`
	Workers        int                       `json:"workers"`
	Bootstrap      storedSize                `json:"bootstrap"`
	Master         storedSize                `json:"master"`
	Worker         storedSize                `json:"worker"`
	Overrides      map[string]storedOverride `json:"overrides,omitempty" format:"2"`
	MachineNetwork netip.Prefix              `json:"machineNetwork"`
	Bridge         string                    `json:"bridge,omitempty"`
	DNSMasqOptions []storedOption            `json:"dnsmasqOptions,omitempty"`
	StoragePath    string                    `json:"storagePath"`
	Image          string                    `json:"image,omitempty"`
	Release        string                    `json:"release,omitempty" format:"1"`
}

type storedSnapshot struct {
	Name    string               `json:"name"`
	Created time.Time            `json:"created"`
	Reached string               `json:"reached,omitempty"`
	Nodes   []storedSnapshotNode `json:"nodes"`
	// Without this, the date is estimated.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero" format:"1"`
	storedContents
	// Without this, a restore cannot say that the host has changed.
	Host storedHost `json:"host,omitzero" format:"1"`
}

type storedHost struct {
	CPU       string `json:"cpu,omitempty"`
	CPUFlags  string `json:"cpuFlags,omitempty"`
	Microcode string `json:"microcode,omitempty"`
	Kernel    string `json:"kernel,omitempty"`
	QEMU      string `json:"qemu,omitempty"`
}

type storedSnapshotNode struct {
	storedNode
	storedStorage
	Memory string `json:"memory,omitempty"`
	// Without this, a cut memory file is found only when it is loaded.
	MemoryBytes int64 `json:"memoryBytes,omitempty" format:"1"`
}

type storedBeforeRestore struct {
	Nodes    []storedNode             `json:"nodes"`
	Machines map[string]storedMachine `json:"machines"`
	Running  bool                     `json:"running,omitempty"`
	storedContents
}
