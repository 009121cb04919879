package watch

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/virtshift/virtshift/internal/base/parallel"
	"github.com/virtshift/virtshift/internal/guest/kube"
)

const routeHint = "run `virtshift diagnose`, or `oc get pods -n openshift-ingress -o wide`"

// healthRoutes are OpenShift's own routes, each with its health check. A cluster
// with an outside identity provider lacks the first, and the console is optional.
var healthRoutes = []struct{ namespace, name, path string }{
	{"openshift-authentication", "oauth-openshift", "/healthz"},
	{"openshift-console", "console", "/health"},
	{"openshift-ingress-canary", "canary", "/"},
}

// routeAnswers proves two things that operators report on only minutes late: that
// OpenShift's own API server, which holds the Routes, answers, and that a router does.
func (a API) routeAnswers(ctx context.Context) (bool, string) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, known := range healthRoutes {
		routes, err := kube.Routes.In(known.namespace).List(ctx, a.Client)
		if err != nil {
			return false, "Routes cannot be read: " + Describe(err)
		}
		i := slices.IndexFunc(routes, func(route kube.Route) bool { return route.Name == known.name })
		if i < 0 {
			continue
		}
		host := routes[i].Spec.Host
		if err := a.askRouters(ctx, host, known.path); err != nil {
			return false, explain(host+" does not answer", Describe(err))
		}
		return true, host + " answers"
	}
	return true, "the cluster has no route of its own to try"
}

// askRouters sends nothing secret, and the user may have given the route a certificate from any authority.
func (a API) askRouters(ctx context.Context, host, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+path, nil)
	if err != nil {
		return err
	}
	return a.AskRouters(request, &tls.Config{InsecureSkipVerify: true}, http.StatusOK)
}

// AskRouters sends a request with no body to a route, and wants one of some statuses.
// It is content with one such answer, as a client is that tries each address of a name.
func (a API) AskRouters(request *http.Request, trust *tls.Config, statuses ...int) error {
	_, err := a.RouteHeader(request, trust, statuses...)
	return err
}

// RouteHeader is AskRouters for a caller that needs the header of the answer.
func (a API) RouteHeader(request *http.Request, trust *tls.Config, statuses ...int) (http.Header, error) {
	addresses, err := a.Routers(request.Context(), request.Host)
	if err != nil {
		return nil, err
	}
	return parallel.First(request.Context(), addresses, func(ctx context.Context, address netip.Addr) (http.Header, error) {
		transport := &http.Transport{
			TLSClientConfig: trust.Clone(), DisableKeepAlives: true,
			DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return a.Dial(ctx, network, netip.AddrPortFrom(address, 443).String())
			},
		}
		response, err := transport.RoundTrip(request.Clone(ctx))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", address, err)
		}
		if _ = response.Body.Close(); !slices.Contains(statuses, response.StatusCode) {
			return nil, fmt.Errorf("%s: %s", address, response.Status)
		}
		return response.Header, nil
	})
}
