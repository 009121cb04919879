package network

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/miekg/dns"
	"libvirt.org/go/libvirtxml"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/service"
)

// peerNamesTime is how long dnsmasq may take to resolve a peer's names after it has been told to reload.
const peerNamesTime = 15 * time.Second

// ErrCannotLearnPeerNames says that a network runs without the dnsmasq option for the names of peers, which it gets when it next starts.
var ErrCannotLearnPeerNames = errors.New("an older virtshift started the cluster's network")

// peerNamesOption returns the dnsmasq option that names the host service's file for a network. Every network has the option, because any
// cluster may get a peer later, and the options of a running network cannot change.
func peerNamesOption(plan cluster.Plan) libvirtxml.NetworkDnsmasqOption {
	return libvirtxml.NetworkDnsmasqOption{Value: cluster.PeerNamesOption + "=" + service.ForwardersPath(plan.Network)}
}

// lacksPeerNamesOption reports whether a network's XML should have peerNamesOption, and does not.
func lacksPeerNamesOption(network *libvirtxml.Network, plan cluster.Plan) bool {
	return plan.Network.CanLearnPeerNames() && network.DnsmasqOptions != nil &&
		!slices.Contains(network.DnsmasqOptions.Option, peerNamesOption(plan))
}

// ReloadPeerNames makes a network's dnsmasq read the names of the cluster's peers again. It changes nothing in libvirt, and so needs no
// lock. It does nothing to a stopped network, whose dnsmasq reads the names when it starts.
func ReloadPeerNames(ctx context.Context, libvirt *hypervisor.Client, network hypervisor.Network, plan cluster.Plan) error {
	active, err := libvirt.NetworkActive(ctx, network)
	if err != nil || !active {
		return err
	}
	live, err := libvirt.NetworkXML(ctx, network)
	if err != nil {
		return err
	}
	if lacksPeerNamesOption(live, plan) {
		return ErrCannotLearnPeerNames
	}
	return reloadDNSMasq(ctx, libvirt, network, live, plan)
}

// VerifyPeerNames waits until a cluster's dnsmasq resolves the API and the routes of a peer to the peer's gateway. Both clusters must have
// a running node. A failed check is a *WrongAnswer.
func VerifyPeerNames(ctx context.Context, h host.Host, plan, peer cluster.Plan) error {
	giveUp := time.Now().Add(peerNamesTime)
	return poll.Until(ctx, 20*time.Millisecond, func() (bool, error) {
		for _, name := range []string{"api." + peer.Domain, "virtshift-probe.apps." + peer.Domain} {
			if err := askFor(ctx, NewDialer(h, plan).DNSClient(), cluster.AddressRecord(name, peer.Network.Gateway())); err != nil {
				if time.Now().Before(giveUp) {
					return false, nil
				}
				return true, err
			}
		}
		return true, nil
	})
}

// askFor verifies a name that has one value, and closes the client.
func askFor(ctx context.Context, client *DNSClient, record cluster.Record) error {
	defer client.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
	defer cancel()
	wrong := &WrongAnswer{Type: record.Type, Name: record.Name, Want: record.Value}
	reply, err := client.Ask(ctx, record.Name, dns.StringToType[record.Type])
	if err != nil {
		wrong.Got = fmt.Sprintf("no reply from %s:53 (%v)", client.Server, err)
		return wrong
	}
	if wrong.Got = describeValues(answers(reply)); wrong.Got != wrong.Want {
		return wrong
	}
	return nil
}
