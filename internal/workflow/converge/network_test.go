package converge

import (
	"context"
	"testing"

	"github.com/virtshift/virtshift/fixtures/hosts"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// registeringLibvirt is new enough to register a domain.
type registeringLibvirt struct{ Libvirt }

func (registeringLibvirt) Version(context.Context) (hypervisor.Version, error) {
	return 11_000_000, nil
}

func TestAnImportedDomainIsRegisteredOnlyOnRequest(t *testing.T) {
	withResolved := &hosts.Host{Files: map[string]string{"/etc/resolv.conf": "nameserver 127.0.0.53\n"}}
	n := network{Cluster: Cluster{Libvirt: registeringLibvirt{}, Host: withResolved}}
	for _, unregistered := range []bool{false, true} {
		if got := n.registersDomain(t.Context(), &record.State{DomainUnregistered: unregistered}); got == unregistered {
			t.Errorf("with DomainUnregistered %t, got %t", unregistered, got)
		}
	}
}
