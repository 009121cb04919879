package network

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/memlibvirt"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func planWith(t *testing.T, workers int) cluster.Plan {
	t.Helper()
	plan, err := cluster.NewPlan(&cluster.Spec{Name: "demo", BaseDomain: "test", Masters: 1, Workers: workers},
		netip.MustParsePrefix("192.168.126.0/24"))
	succeed(t, err)
	return plan
}

// plainEditor edits a network that holds no record.
func plainEditor(libvirt *hypervisor.Client, network hypervisor.Network) Editor {
	return func(ctx context.Context, change func(*libvirtxml.Network) bool) error {
		definition, err := libvirt.NetworkDefinition(ctx, network)
		if err != nil || !change(definition) {
			return err
		}
		return libvirt.DefineNetwork(ctx, definition)
	}
}

// define defines a network in memory with one entry of the user's, and does not start it.
func define(t *testing.T, plan cluster.Plan) (*hypervisor.Client, Wanted) {
	t.Helper()
	libvirt := memlibvirt.New(t).Client
	network, definition := hypervisor.Network{Name: plan.Network.Name, UUID: uuid.New()}, Definition(plan)
	definition.UUID = network.UUID.String()
	definition.DNS.Host = append(definition.DNS.Host,
		libvirtxml.NetworkDNSHost{IP: "192.168.126.250", Hostnames: []libvirtxml.NetworkDNSHostHostname{{Hostname: "mine.test"}}})
	succeed(t, libvirt.DefineNetwork(t.Context(), definition))
	return libvirt, Wanted{Network: network, Edit: plainEditor(libvirt, network), Plan: plan}
}

func TestScalingUpdatesARunningNetworkAndKeepsTheUsersEntries(t *testing.T) {
	small, large := planWith(t, 1), planWith(t, 2)
	worker, _ := large.Node("worker-1")
	libvirt, want := define(t, small)
	for i, plan := range []cluster.Plan{small, large, small} {
		want.Plan, want.Departed = plan, []cluster.Node{worker}
		if started, err := Sync(t.Context(), libvirt, want); err != nil || started != (i == 0) {
			t.Fatalf("step %d: started %t, %v", i, started, err)
		}
		live, liveErr := libvirt.NetworkXML(t.Context(), want.Network)
		stored, err := libvirt.NetworkDefinition(t.Context(), want.Network)
		succeed(t, errors.Join(liveErr, err))
		for _, network := range []*libvirtxml.Network{live, stored} {
			text, _ := network.Marshal()
			reserved, named := strings.Contains(text, worker.MAC), strings.Contains(text, "<hostname>worker-1.demo.test")
			// Deleting a reservation from the running network would cut the other nodes' connections.
			if reserved != (i == 1 || i == 2 && network == live) || named != (i == 1) || !strings.Contains(text, "mine.test") {
				t.Errorf("step %d gives\n%s", i, text)
			}
		}
	}
}

func TestANetworkIsRestartedForAChangeThatCannotBeMadeLive(t *testing.T) {
	libvirt, want := define(t, planWith(t, 1))
	succeed(t, want.Edit(t.Context(), func(definition *libvirtxml.Network) bool {
		definition.DNS.SRVs = nil
		return true
	}))
	succeed(t, libvirt.StartNetwork(t.Context(), want.Network))
	started, err := Sync(t.Context(), libvirt, want)
	live, _ := libvirt.NetworkXML(t.Context(), want.Network)
	if err != nil || !started || len(live.DNS.SRVs) != 1 {
		t.Errorf("started %t, %v, with %v", started, err, live.DNS.SRVs)
	}
}

func TestAStoppedNetworksSubnetIsInUse(t *testing.T) {
	plan := planWith(t, 1)
	libvirt, _ := define(t, plan)
	want := AddressRange{Prefix: plan.Network.CIDR, Device: plan.Network.Bridge, Network: "demo"}
	if got, err := LibvirtSubnets(t.Context(), libvirt); err != nil || !slices.Contains(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

// noResolved is a libvirt on a host whose systemd-resolved refuses every domain.
type noResolved struct {
	*hypervisor.Client
	tries []string
}

func (l *noResolved) StartNetwork(ctx context.Context, network hypervisor.Network) error {
	definition, _ := l.NetworkDefinition(ctx, network)
	l.tries = append(l.tries, definition.Domain.Register)
	if definition.Domain.Register == "yes" {
		return errors.New("internal error: failed to register name server")
	}
	return l.Client.StartNetwork(ctx, network)
}

func TestANetworkStartsEvenIfItsDomainCannotBeRegistered(t *testing.T) {
	libvirt, want := define(t, planWith(t, 1))
	want.Register = func() bool { return true }
	refusing := &noResolved{Client: libvirt}
	if _, err := Sync(t.Context(), refusing, want); err != nil || !slices.Equal(refusing.tries, []string{"yes", ""}) {
		t.Errorf("got %v, after starts with register=%q", err, refusing.tries)
	}
}
