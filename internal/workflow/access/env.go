package access

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/proxy"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// Environment is what oc and kubectl need to reach a cluster.
type Environment struct {
	Variables map[string]string
	ProxyURL  string
}

// Env returns the environment for a cluster. Where it needs the proxy, it starts that in the background with program.
func Env(ctx context.Context, c *target.Cluster, viaProxy bool, program string, events cluster.Sink) (Environment, error) {
	environment, err := kubeEnvironment(ctx, c, viaProxy, program, events)
	if err != nil {
		return Environment{}, err
	}
	addOC(ctx, environment, c, events)
	return environment, nil
}

func kubeEnvironment(ctx context.Context, c *target.Cluster, viaProxy bool, program string, events cluster.Sink) (Environment, error) {
	if err := c.Files.NeedKubeconfig(); err != nil {
		return Environment{}, err
	}
	if c.Host.Remote() || viaProxy {
		return throughProxy(ctx, c, program, events)
	}
	api := "api." + c.State.Plan.Domain
	if resolvesInto(ctx, api, c.State.Plan.Network) {
		return directEnvironment(c, events)
	}
	environment, err := throughProxy(ctx, c, program, events)
	if err != nil && ctx.Err() == nil {
		events.Progressf(cluster.StepWarning, "env", "", "this machine does not resolve %s to the cluster, and the proxy did not start (%v), so oc will not find it; run `virtshift preflight --fix`", api, err)
		return directEnvironment(c, events)
	}
	events.Progressf(cluster.StepNote, "env", "", "this machine does not resolve %s to the cluster, so oc goes through the proxy; "+
		"`oc login`, a browser and podman need `virtshift preflight --fix`, and `virtshift login` does not", api)
	return environment, err
}

func resolvesInto(ctx context.Context, name string, network cluster.Network) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	return len(addresses) > 0 && network.Contains(addresses[0].Unmap())
}

func throughProxy(ctx context.Context, c *target.Cluster, program string, events cluster.Sink) (Environment, error) {
	state := proxy.StateOf(c.State.UUID.String())
	if state.Running(ctx) {
		// The original may have changed, as it does when certificates are renewed.
		return proxiedEnvironment(state), state.WriteKubeconfig(c.Files.Assets.KubeconfigPath(), state.URL())
	}
	if err := state.Start(ctx, program, "proxy", "--cluster", c.State.Plan.Name, "--connect", c.URI, "--dir", c.Files.Dir); err != nil {
		return Environment{}, err
	}
	events.Progressf(cluster.StepNote, "proxy", "", "started in the background at %s; it ends with `virtshift down`", state.URL())
	return proxiedEnvironment(state), nil
}

func proxiedEnvironment(state proxy.State) Environment {
	return Environment{Variables: map[string]string{"KUBECONFIG": state.Kubeconfig()}, ProxyURL: state.URL()}
}

// directEnvironment names a copy of the kubeconfig, so that `oc login` leaves the cluster's own file as it is.
func directEnvironment(c *target.Cluster, events cluster.Sink) (Environment, error) {
	original, state := c.Files.Assets.KubeconfigPath(), proxy.StateOf(c.State.UUID.String())
	variables := map[string]string{"KUBECONFIG": state.DirectKubeconfig()}
	switch err := state.WriteDirectKubeconfig(original); {
	case errors.Is(err, cluster.ErrInvalid):
		return Environment{}, err
	case err != nil:
		// Some CI jobs have no home that they can write to.
		events.Progressf(cluster.StepNote, "env", "", "KUBECONFIG is the cluster's own file, since no copy could be made: %v", err)
		variables["KUBECONFIG"] = original
	}
	// The user's HTTP proxy cannot reach the cluster, and oc would send it everything.
	if cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy")) != "" {
		exempt := strings.FieldsFunc(cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")), func(r rune) bool { return r == ',' })
		if domain := "." + c.State.Plan.Domain; !slices.Contains(exempt, domain) {
			exempt = append(exempt, domain)
		}
		variables["NO_PROXY"] = strings.Join(exempt, ",")
		variables["no_proxy"] = variables["NO_PROXY"]
	}
	return Environment{Variables: variables}, nil
}
