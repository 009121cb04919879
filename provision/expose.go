package provision

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/guest/proxy"
	"github.com/virtshift/virtshift/internal/host/hostdns"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/service"
	"github.com/virtshift/virtshift/internal/workflow/hostservice"
	"github.com/virtshift/virtshift/internal/workflow/recovery"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// Exposure is what another machine needs to reach a cluster.
type Exposure struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Records are for a DNS server, and Hosts is a line for /etc/hosts in their place.
	Records []cluster.Record `json:"records"`
	Hosts   string           `json:"hosts"`
	// Kubeconfig is the path of a copy of the administrator's that needs no DNS. It is empty if the cluster has none.
	Kubeconfig string `json:"kubeconfig"`
}

// Expose lets other machines reach a cluster's API and routes at an address of the libvirt host, until Unexpose or Down.
func Expose(ctx context.Context, options Options, address netip.Addr) (exposure Exposure, err error) {
	if address = address.Unmap(); !address.IsValid() || address.Zone() != "" {
		return exposure, fault.Invalid("%s is no address to listen at", address).Remedy("give one of the libvirt host's, with no zone")
	}
	_, err = withLockedCluster(ctx, options, 0, recovery.Keep, func(ctx context.Context, l *target.Locked) (Outcome, error) {
		clusters, _ := record.LoadAll(ctx, l.Libvirt) // A record that cannot be read must not block this cluster.
		if err := hostservice.CheckAddress(ctx, l.Host, address, clusters); err != nil {
			return Outcome{}, err
		}
		if exposure, err = exposureOf(l.View(), address, options.Events); err != nil {
			return Outcome{}, err
		}
		return Outcome{}, l.Conn.Service(l.Events).Expose(ctx, l.Record, address)
	})
	return exposure, err
}

func exposureOf(c *target.Cluster, address netip.Addr, events cluster.Sink) (Exposure, error) {
	domain := c.State.Plan.Domain
	exposure := Exposure{
		Name: c.State.Plan.Name, Address: address, Hosts: fmt.Sprintf("%s api.%s %s", address, domain, hostdns.RouteNames(domain)),
		Records: []cluster.Record{cluster.AddressRecord("api."+domain, address), cluster.AddressRecord("*.apps."+domain, address)},
	}
	err := c.Files.NeedKubeconfig()
	if err != nil {
		events.Progressf(cluster.StepNote, "expose", "", "no kubeconfig was written: %v", err)
		return exposure, nil
	}
	exposure.Kubeconfig, err = proxy.StateOf(c.State.UUID.String()).
		WriteExposedKubeconfig(c.Files.Assets.KubeconfigPath(), netip.AddrPortFrom(address, service.APIPort), "api."+domain)
	return exposure, err
}

// Unexpose ends what Expose began, and its connections. A cluster that is not exposed is success.
func Unexpose(ctx context.Context, options Options) (status ClusterStatus, err error) {
	_, err = withLockedCluster(ctx, options, 0, recovery.Keep, func(ctx context.Context, l *target.Locked) (_ Outcome, err error) {
		if err := l.Conn.Service(l.Events).Expose(ctx, l.Record, netip.Addr{}); err != nil {
			return Outcome{}, err
		}
		status, err = statusOf(ctx, l.View())
		return Outcome{}, err
	})
	return status, err
}
