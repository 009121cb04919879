package diagnose

import (
	"slices"
	"time"
)

// Fact is something wrong with the state of a cluster, as opposed to a line in
// a log. The rules decide whether the fact is a fault, and after how long.
type Fact struct {
	Kind FactKind `json:"kind"`
	// Subject names the node, record or object.
	Subject  string `json:"subject"`
	Evidence string `json:"evidence"`
	// Age is how long the fact had held when it was first reported, if known.
	Age time.Duration `json:"ageNanoseconds"`
}

// FactKind says what a Fact is about. Its values are stored in the bundles that `virtshift gather` writes.
type FactKind string

// The kinds of fact. Each kind that shows a fault is described by the rule that looks for it, in the rules_*.go files.
const (
	// Message is text from the cluster, to be read as a line of a log.
	Message FactKind = "message"
	// ClusterHealthy says that the ClusterVersion is available, and neither failing nor progressing. A Log detects this fact when its text
	// contains such a ClusterVersion as YAML or indented JSON. The fact makes the errors in every log with the same LogOptions.Archive
	// count as over.
	ClusterHealthy FactKind = "cluster-healthy"

	// FaultOn names a fault that the user has added on purpose.
	FaultOn FactKind = "fault-on"

	LibvirtDown        FactKind = "libvirt-down"
	DiskError          FactKind = "disk-error"
	DomainFaulted      FactKind = "domain-faulted"
	DomainCrashed      FactKind = "domain-crashed"
	DomainStopped      FactKind = "domain-stopped"
	LinkUnplugged      FactKind = "link-unplugged"
	LeaseUnanswered    FactKind = "lease-unanswered"
	GuestSilent        FactKind = "guest-silent"
	BalancerDown       FactKind = "balancer-down"
	GatewayDown        FactKind = "gateway-down"
	ResolverDown       FactKind = "resolver-down"
	RecordMissing      FactKind = "record-missing"
	HostResolvesAway   FactKind = "host-resolves-away"
	CertificateForeign FactKind = "certificate-foreign"
	CertificateExpired FactKind = "certificate-expired"
	CertificateLapsed  FactKind = "certificate-lapsed"
	CertificateEarly   FactKind = "certificate-early"
	APIDown            FactKind = "api-down"
	APILost            FactKind = "api-lost"
	ConfigServerDown   FactKind = "config-server-down"
	BootstrapRunning   FactKind = "bootstrap-running"
	NodeMisnamed       FactKind = "node-misnamed"
	NodeDiskFull       FactKind = "node-disk-full"
	NodeNotReady       FactKind = "node-not-ready"
	WorkerAbsent       FactKind = "worker-absent"
	RequestPending     FactKind = "request-pending"
	MachineSetEmpty    FactKind = "machine-set-empty"
	OperatorDegraded   FactKind = "operator-degraded"
	OperatorSettling   FactKind = "operator-settling"
	OperatorInstalling FactKind = "operator-installing"
	OperatorNeedsNodes FactKind = "operator-needs-nodes"
	RouterPending      FactKind = "router-pending"
	ContainerCrashing  FactKind = "container-crashing"
	UnitFailed         FactKind = "unit-failed"
	FatalLine          FactKind = "fatal-line"
	ErrorLine          FactKind = "error-line"
	WaitRanOut         FactKind = "wait-ran-out"
)

// nodeFacts are the kinds of fact whose subject is a node.
var nodeFacts = []FactKind{
	DomainCrashed, DomainStopped, LinkUnplugged, LeaseUnanswered, GuestSilent, WorkerAbsent, ContainerCrashing, UnitFailed,
	NodeMemoryShort, NodeDiskFull, ServingRequestPending,
}

// unknownAge is the age given to a fact from pasted output that shows no age. It is very long, so that the fact is reported: people paste
// only what has been wrong for a while.
const unknownAge = 1000 * 24 * time.Hour

// workerOperators run their pods on workers, or depend on the routers, which run on workers.
var workerOperators = []string{"authentication", "console", "image-registry", "ingress", "kube-storage-version-migrator", "monitoring"}

// NeedsWorkers reports whether an operator cannot be healthy until workers have joined.
func NeedsWorkers(operator string) bool { return slices.Contains(workerOperators, operator) }
