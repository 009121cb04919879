package evidence

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/network"
)

// lookupTimeout keeps a dead resolver on the host from holding up a diagnosis.
const lookupTimeout = 2 * time.Second

// readDNS checks that the network's dnsmasq answers for the cluster's shared names, such as api-int. Collect also checks the names of the
// running nodes, which are too many to ask for again and again during a wait.
func (c *collector) readDNS(ctx context.Context) ([]diagnose.Fact, error) {
	v := c.view.Load()
	if len(v.running()) == 0 || v.Incomplete() {
		return nil, nil
	}
	plan := v.Plan
	plan.Records = slices.DeleteFunc(slices.Clone(plan.Records), func(r cluster.Record) bool {
		node, isNode := plan.Node(r.Name)
		return isNode && (c.live || !v.status[node.Name].Active()) || r.Type == "PTR"
	})
	err := network.VerifyDNSOnce(ctx, c.Host, plan)
	wrong, isWrong := errors.AsType[*network.WrongAnswer](err)
	switch {
	case !isWrong:
		return nil, err
	case c.withCurrentFaults(ctx, v).Ledger.Restarting:
		return nil, nil // A deliberate fault is restarting dnsmasq.
	case errors.Is(err, network.ErrSilent) && plan.Network.OwnGateway:
		return nil, nil // readGateway reports that the gateway is down.
	case errors.Is(err, network.ErrSilent):
		return []diagnose.Fact{c.confirmed(c.explainSilence(ctx, v, wrong))}, nil
	case errors.Is(err, network.ErrUnplanned):
		return nil, nil
	}
	// Accept unexpected addresses for the API's and the routers' names, because those change while nodes are added and removed.
	followsNodes := strings.HasPrefix(wrong.Name, "api") || strings.HasPrefix(wrong.Name, "*.")
	if followsNodes && errors.Is(err, network.ErrOtherValues) {
		return nil, nil
	}
	return []diagnose.Fact{c.confirmed(fact(diagnose.RecordMissing, wrong.Name, "%v", wrong))}, nil
}

// explainSilence returns the fact for a dnsmasq that does not answer. If its network has been stopped, the fault is that the running nodes
// are unplugged, and the silence is only a consequence.
func (c *collector) explainSilence(ctx context.Context, v *view, silence error) diagnose.Fact {
	if active, err := c.Libvirt.NetworkActive(ctx, v.Network()); err == nil && !active {
		return fact(diagnose.LinkUnplugged, v.running()[0].Name, "network %s is stopped, and its dnsmasq with it", v.Instance())
	}
	return fact(diagnose.ResolverDown, v.Plan.Network.Gateway().String(), "%v", silence)
}

// readHostDNS checks that this machine does not resolve the API's name to an address outside the cluster,
// which would mislead oc. virtshift itself does not use the host's DNS, so a wait does not run this probe.
func (c *collector) readHostDNS(ctx context.Context) ([]diagnose.Fact, error) {
	v := c.view.Load()
	if c.Host.Remote() || v.Plan.Network.OwnGateway || c.Kubeconfig == nil || len(v.running()) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	name := "api." + v.Plan.Domain
	// Setting up the host's DNS is optional, so no answer is no fault.
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", name)
	at := slices.IndexFunc(addresses, func(address netip.Addr) bool { return !v.Plan.Network.Contains(address.Unmap()) })
	if at < 0 {
		return nil, nil
	}
	away := fact(diagnose.HostResolvesAway, name, "%s resolves to %s, outside %s", name, addresses[at].Unmap(), v.Plan.Network.CIDR)
	return []diagnose.Fact{c.confirmed(away)}, nil
}
