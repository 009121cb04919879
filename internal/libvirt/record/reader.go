package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

// ErrNoCluster says that the host has no such cluster.
var ErrNoCluster = errors.New("there is no cluster")

// Source is the part of the libvirt client that is needed to read records.
type Source interface {
	Networks(context.Context) ([]hypervisor.Network, error)
	NetworkByName(context.Context, string) (hypervisor.Network, error)
	NetworkDefinition(context.Context, hypervisor.Network) (*libvirtxml.Network, error)
}

// Load reads the record of the named cluster. The error matches ErrNoCluster if no network has that name, or if the network is not
// virtshift's.
func Load(ctx context.Context, libvirt Source, name string) (*State, error) {
	state, _, err := loadByName(ctx, libvirt, name)
	return state, err
}

func loadByName(ctx context.Context, libvirt Source, name string) (state *State, text string, err error) {
	noCluster := fmt.Errorf("%w named %s", ErrNoCluster, name)
	network, err := libvirt.NetworkByName(ctx, name)
	if isNoCluster(err) {
		return nil, "", noCluster
	}
	if err != nil {
		return nil, "", err
	}
	// A cluster has the UUID of its network, so its faults can be fetched meanwhile. That saves a round trip to a remote host.
	faults := parallel.Start(func() (FaultLedger, error) { return loadLedger(ctx, libvirt, network) })
	state, text, err = load(ctx, libvirt, network)
	ledger, ledgerErr := faults()
	if isNoCluster(err) {
		return state, text, noCluster
	}
	if err := cmp.Or(err, ledgerErr); err != nil {
		return nil, text, err
	}
	state.setFaults(ledger)
	return state, text, nil
}

func isNoCluster(err error) bool {
	return errors.Is(err, hypervisor.ErrNotFound) || errors.Is(err, ErrForeign)
}

// load reads the record from a network's persistent XML. The live XML would not do, because redefining a running network leaves the
// live XML unchanged.
func load(ctx context.Context, libvirt Source, network hypervisor.Network) (state *State, text string, err error) {
	definition, err := libvirt.NetworkDefinition(ctx, network)
	if err != nil {
		return nil, "", err
	}
	state, err = Decode(definition)
	return state, textOf(definition), err
}

// LoadAll reads the record of every cluster, sorted by name. It returns the readable records together with the errors of the
// unreadable records.
func LoadAll(ctx context.Context, libvirt Source) ([]*State, error) {
	networks, err := libvirt.Networks(ctx)
	if err != nil {
		return nil, err
	}
	states, err := parallel.Map(networks, func(network hypervisor.Network) (*State, error) {
		state, _, err := load(ctx, libvirt, network)
		if isNoCluster(err) {
			return nil, nil
		}
		if err == nil && slices.Contains(networks, state.FaultNetwork()) {
			return ReloadFaults(ctx, libvirt, state)
		}
		return state, err
	})
	states = slices.DeleteFunc(states, func(state *State) bool { return state == nil })
	slices.SortFunc(states, func(a, b *State) int { return strings.Compare(a.Instance(), b.Instance()) })
	return states, err
}

// Reload reads the record of a known cluster again, since other commands may have changed the record. The error matches
// ErrNoCluster if `virtshift down` has begun to remove the cluster, or if a different cluster now has the same name.
func Reload(ctx context.Context, libvirt Source, known *State) (*State, error) {
	state, err := Load(ctx, libvirt, known.Instance())
	if err != nil && !errors.Is(err, ErrNoCluster) {
		return nil, err
	}
	return state, CheckSameCluster(known, state)
}

// CheckSameCluster returns an error that matches ErrNoCluster if state is nil, belongs to another cluster than known, or is Incomplete.
func CheckSameCluster(known, state *State) error {
	if state == nil || state.UUID != known.UUID || state.Incomplete() {
		return fmt.Errorf("%w named %s any more: it was taken down", ErrNoCluster, known.Instance())
	}
	return nil
}
