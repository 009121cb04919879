package hostservice

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/service"
)

// CheckAddress refuses one at which a cluster cannot be exposed.
func CheckAddress(ctx context.Context, h host.Host, address netip.Addr, clusters []*record.State) error {
	const remedy = "give the address by which the other machines know the libvirt host; `ip -brief address` lists its addresses"
	if address.IsUnspecified() {
		return fault.Invalid("%s means every address, and each cluster's gateway needs these ports for itself", address).Remedy(remedy)
	}
	for _, state := range clusters {
		if state.Plan.Network.Contains(address) {
			return fault.Invalid("%s is on the private network of cluster %s", address, state.Plan.Name).Remedy(remedy)
		}
	}
	route, err := h.Run(ctx, host.Command{Args: []string{"ip", "route", "get", address.String()}})
	if _, exited := errors.AsType[*host.ExitError](err); err != nil && !exited {
		return err
	}
	if !strings.HasPrefix(string(route), "local ") {
		return fault.Invalid("%s is not an address of the libvirt host", address).Remedy(remedy)
	}
	return nil
}

// Expose has the service listen for a cluster at an address, or nowhere if that is not valid. If it cannot, nothing changes.
func (s Service) Expose(ctx context.Context, w *record.Writer, address netip.Addr) error {
	// A service that has stopped still has the cluster in its table, so it is started to end an exposure too.
	if address.IsValid() || w.State().Exposed.IsValid() && service.CanStart(ctx, s.Host) {
		if _, err := s.Connect(ctx); err != nil {
			return err
		}
	}
	before := w.State().Exposed
	if err := s.setExposed(ctx, w, address); err != nil {
		return errors.Join(err, s.setExposed(ctx, w, before))
	}
	if address.IsValid() {
		s.noteFirewall(ctx)
	}
	return nil
}

func (s Service) setExposed(ctx context.Context, w *record.Writer, address netip.Addr) error {
	err := w.Update(ctx, func(state *record.State) error {
		state.Exposed = address
		return nil
	})
	if err != nil {
		return err
	}
	listeners, err := s.sync(ctx, false)
	if err != nil && !errors.Is(err, service.ErrNotRunning) {
		return err
	}
	if err := faultOf(service.NeedsOf(w.State()).Exposed, listeners, err); err != nil {
		return fault.New("%w", err).Remedy("free that port, or give another address; `sudo ss -ltnp` on the libvirt host shows what listens. Ports 80 and 443 need root, or the service under systemd")
	}
	return nil
}

// noteFirewall leaves it to the host's owner to choose who is let in.
func (s Service) noteFirewall(ctx context.Context) {
	command := "sudo ufw allow 80,443,6443/tcp"
	if _, err := s.Host.Run(ctx, host.Command{Args: []string{"systemctl", "is-active", "firewalld"}}); err == nil {
		const now = "sudo firewall-cmd --add-port=80/tcp --add-port=443/tcp --add-port=6443/tcp"
		command = now + " && " + now + " --permanent"
	} else if !strings.Contains(host.Text(ctx, s.Host, "/etc/ufw/ufw.conf"), "ENABLED=yes") {
		return
	}
	s.Events.Progressf(cluster.StepNote, "expose", "", "the host's firewall has not been changed; unless these ports are open, run `%s`", command)
}
