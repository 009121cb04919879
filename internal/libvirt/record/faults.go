package record

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// ledgerFormat is the format in which every FaultLedger is written.
const ledgerFormat = 1

// FaultLedger holds a cluster's deliberate faults, and all that is needed to undo them. Its JSON keys are the stored format.
type FaultLedger struct {
	Faults []cluster.Fault `json:"faults,omitempty"`
	// Adding is the ID of the fault that is being added. If nobody holds the ledger's lock, the command that added it was killed.
	Adding string          `json:"adding,omitempty"`
	Past   []cluster.Fault `json:"past,omitempty"`
	// Leases has, by a fault's ID, the token of the lease under which the fault was added. The fault ends with that lease.
	Leases map[string]string `json:"leases,omitempty"`
	// Traces has an entry for each node that a fault may have changed, by the node's short name.
	Traces map[string]FaultTrace `json:"traces,omitempty"`
	// Filtered says that a network filter may hold the rules of a fault.
	Filtered bool `json:"filtered,omitempty"`
	// Restarting says that a fault is restarting the cluster's network. The network may be stopped, and the nodes may be on SpareBridge.
	Restarting bool `json:"restarting,omitempty"`
}

// SpareBridge names the bridge that holds a cluster's running nodes for a moment, while they are off the cluster's own bridge.
func SpareBridge(cluster uuid.UUID) string { return fmt.Sprintf("vs_%.8s", cluster) }

// FaultTrace says what faults may have changed on a running node, and what was there before. It is stored before the change is made.
type FaultTrace struct {
	// Filtered says that the node's interfaces may have the filter for faults.
	Filtered bool `json:"filtered,omitempty"`
	// Unplugged has the MAC address of each interface that was plugged in until a fault unplugged it.
	Unplugged []string `json:"unplugged,omitempty"`
	Paused    bool     `json:"paused,omitempty"`
	// ClockBehind says that the node has been paused, and that its clock has not been set since.
	ClockBehind bool `json:"clockBehind,omitempty"`
	// Limits has the limits that each disk had until a fault replaced them, by the disk's target, such as vda.
	Limits map[string]hypervisor.DiskLimits `json:"limits,omitempty"`
	// InGuest has the IDs of the faults that the guest's own kernel may enforce.
	InGuest []string `json:"inGuest,omitempty"`
}

// IsZero reports whether nothing is left to undo.
func (t FaultTrace) IsZero() bool {
	return !t.Filtered && !t.Paused && !t.ClockBehind && len(t.Unplugged)+len(t.Limits)+len(t.InGuest) == 0
}

// Idle reports whether the ledger has no fault and nothing to undo.
func (l FaultLedger) Idle() bool {
	return len(l.Faults)+len(l.Traces) == 0 && !l.Filtered && !l.Restarting
}

// Overdue reports whether a fault should have ended by a given time, or may have been left half added or half applied.
func (l FaultLedger) Overdue(now time.Time) bool {
	return l.Adding != "" || l.Restarting || slices.ContainsFunc(l.Faults, func(f cluster.Fault) bool { return f.Overdue(now) })
}

// FaultsOn returns the faults as they apply to a plan, whose nodes may have changed since the faults were added. It leaves out a fault
// that has lost all of its nodes, or all the nodes of one side.
func (l FaultLedger) FaultsOn(plan cluster.Plan) (faults []cluster.Fault) {
	planned := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !slices.ContainsFunc(plan.Nodes, func(node cluster.Node) bool { return node.Name == name })
		})
	}
	for _, f := range l.Faults {
		f.Nodes, f.From = planned(f.Nodes), planned(f.From)
		if f.EveryNode {
			f.Nodes = each(plan.Nodes, func(node cluster.Node) string { return node.Name })
		}
		if len(f.Nodes) > 0 && (f.Kind != cluster.FaultPartition || len(f.From) > 0) {
			faults = append(faults, f)
		}
	}
	return faults
}

// FaultNetwork returns the libvirt network whose definition holds the cluster's FaultLedger. The network never runs. It exists from the
// cluster's first fault until the next restore.
func (s *State) FaultNetwork() hypervisor.Network { return faultNetwork(s.UUID) }

func faultNetwork(cluster uuid.UUID) hypervisor.Network {
	return hypervisor.Network{Name: fmt.Sprintf("virtshift-%.8s-faults", cluster), UUID: uuid.NewSHA1(cluster, []byte("fault ledger"))}
}

func (s *State) setFaults(ledger FaultLedger) {
	s.Ledger, s.Faults, s.PastFaults = ledger, ledger.FaultsOn(s.Plan), ledger.Past
}

// ReloadFaults returns a copy of a record with the present Faults and PastFaults. It makes one call to libvirt, and needs no lock.
func ReloadFaults(ctx context.Context, libvirt Source, known *State) (*State, error) {
	ledger, err := loadLedger(ctx, libvirt, known.Network())
	if err != nil {
		return nil, err
	}
	state := *known
	state.setFaults(ledger)
	return &state, nil
}

// ledgerElement is the XML element in a network's metadata that holds a FaultLedger.
type ledgerElement struct {
	XMLName xml.Name `xml:"https://github.com/virtshift/virtshift faults"`
	Version string   `xml:"version,attr"`
	JSON    string   `xml:",chardata"`
}

// loadLedger reads the faults of the cluster whose record is in a network.
func loadLedger(ctx context.Context, libvirt Source, network hypervisor.Network) (FaultLedger, error) {
	definition, err := libvirt.NetworkDefinition(ctx, faultNetwork(network.UUID))
	if err != nil {
		return FaultLedger{}, fault.Ignore(err, hypervisor.ErrNotFound)
	}
	ledger, err := decodeLedger(definition)
	if err != nil {
		return FaultLedger{}, fault.Mark(fmt.Errorf("the faults of cluster %s cannot be read: %w", network.Name, err), errUndecodable)
	}
	return ledger, nil
}

func decodeLedger(network *libvirtxml.Network) (ledger FaultLedger, err error) {
	err = errors.New("it holds no ledger")
	if stored, _, _ := findElement[ledgerElement](network); stored != nil {
		if format, _ := strconv.Atoi(stored.Version); format > ledgerFormat {
			return ledger, fault.New("they have format version %d and this version reads up to %d", format, ledgerFormat).
				Remedy("upgrade virtshift")
		}
		err = json.Unmarshal([]byte(stored.JSON), &ledger)
	}
	if err != nil {
		return FaultLedger{}, fault.New("network %s is damaged: %w", network.Name, err).
			Remedy("run `virsh net-undefine %s`, and then `virtshift stop` and `virtshift start` to end the faults", network.Name)
	}
	return ledger, nil
}

// ledgerDefinition returns the network that holds a ledger. The bridge is named only so that libvirt reserves no virbr name for it.
func (s *State) ledgerDefinition(ledger FaultLedger) (*libvirtxml.Network, error) {
	text, err := json.Marshal(ledger) // This escapes <, > and &, so the result is valid as XML text.
	if err != nil {
		return nil, fmt.Errorf("encoding the faults of %s: %w", s.Instance(), err)
	}
	network := s.FaultNetwork()
	return &libvirtxml.Network{
		Name: network.Name, UUID: network.UUID.String(), Bridge: &libvirtxml.NetworkBridge{Name: fmt.Sprintf("vsf_%.8s", s.UUID)},
		Metadata: &libvirtxml.NetworkMetadata{XML: fmt.Sprintf(
			`<virtshift:faults xmlns:virtshift="%s" version="%d">%s</virtshift:faults>`, namespace, ledgerFormat, text)},
	}, nil
}
