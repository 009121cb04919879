// Package members does what is needed inside a cluster as its nodes come, go and resume.
package members

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/libvirt/machine"
	"github.com/virtshift/virtshift/internal/libvirt/record"
	"github.com/virtshift/virtshift/internal/workflow/project"
)

// Members implements converge.Members through the cluster's API and SSH.
type Members struct {
	Files   *project.Files
	Host    host.Host
	Libvirt machine.Domains
	Events  cluster.Sink
}

// CanAdd implements converge.Members.
func (m Members) CanAdd() error { return m.Files.Err }

// Configurer implements converge.Members.
func (m Members) Configurer(ctx context.Context, state *record.State) func(cluster.Node) ([]byte, error) {
	workerAssets := sync.OnceValue(func() *ignition.Assets { return m.withFreshPointer(ctx, state) })
	return func(node cluster.Node) ([]byte, error) {
		assets := m.Files.Assets
		if assets == nil {
			return nil, fmt.Errorf("making %s: %w", node.Name, m.Files.Err)
		}
		if node.Role == cluster.RoleWorker {
			assets = workerAssets()
		}
		return assets.NodeConfig(state.Plan, node)
	}
}

// api is nil with no kubeconfig, or while there is no cluster yet.
func (m Members) api(state *record.State) *kube.Client {
	if !state.Bootstrapped() {
		return nil
	}
	client, _ := m.Files.API(state.Plan, m.Host)
	return client
}

// withFreshPointer swaps worker.ign for the pointer config that a running
// cluster keeps, which follows the rotation of the config server's CA.
func (m Members) withFreshPointer(ctx context.Context, state *record.State) *ignition.Assets {
	client := m.api(state)
	if client == nil {
		return m.Files.Assets
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	// A new worker gets its pull secret from the cluster. If this fails, the next wait gives the secret to every node.
	if state.PullSecretPending {
		_ = SetPullSecret(ctx, client, m.Files.Assets.PullSecret())
	}
	// The "managed" secret is newer, but may be in a spec too new for the boot image.
	secret, err := kube.Secrets.In("openshift-machine-api").Get(ctx, client, "worker-user-data")
	var fresh *ignition.Assets
	if err == nil {
		fresh, err = m.Files.Assets.WithPointer(secret.Data["userData"])
	}
	if err != nil {
		m.Events.Progressf(cluster.StepNote, project.AssetsStep, "", "new workers get worker.ign, since the cluster gave no fresher config: %v", err)
		return m.Files.Assets
	}
	return fresh
}

// Forget implements converge.Members: it deletes removed workers' Nodes.
func (m Members) Forget(ctx context.Context, state *record.State, removed []cluster.Node) {
	client := m.api(state)
	if client == nil {
		return
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for _, node := range removed {
		if node.Role != cluster.RoleWorker {
			continue
		}
		hostname := state.Plan.Hostname(node)
		if err := kube.Nodes.Delete(ctx, client, hostname); err != nil {
			m.Events.Progressf(cluster.StepWarning, "remove", node.Name, "its Node is left, so run `oc delete node %s`: %v", hostname, err)
		}
	}
}
