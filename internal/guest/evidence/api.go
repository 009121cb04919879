package evidence

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/guest/kube"
)

type apiState struct {
	client *kube.Client
	// servers is the number of nodes that client was made for. It falls when bootstrap goes.
	servers int
	// read is nil while the API is not ready, and stop ends the watches behind it.
	read func() *objects
	stop context.CancelFunc
	// seen is what was last read.
	seen *objects

	configProbe configProbe
}

func (a *apiState) unwatch() {
	if a.read != nil {
		a.stop()
		a.read = nil
	}
}

func (a *apiState) close() {
	a.unwatch()
	a.configProbe.close()
	if a.client != nil {
		a.client.Close()
	}
}

// readAPI checks the API's certificate and readiness, and then its objects.
func (c *collector) readAPI(ctx context.Context) ([]diagnose.Fact, error) {
	v, a := c.view.Load(), &c.api
	servers := slices.DeleteFunc(c.reachable(), func(node cluster.Node) bool { return node.Role == cluster.RoleWorker })
	if c.Kubeconfig == nil || len(servers) == 0 {
		return nil, nil
	}
	if a.servers != len(v.Plan.APINodes()) {
		a.close()
		client, err := kube.New(c.Kubeconfig, v.Plan.APINodes(), c.Host.Dial)
		if err != nil {
			return nil, err
		}
		a.client, a.servers = client, len(v.Plan.APINodes())
	}
	if _, err := a.client.Ready(ctx); err != nil {
		a.unwatch()
		return c.explainDownAPI(v, servers[0], err)
	}
	if a.read == nil {
		ctx, a.stop = context.WithCancel(ctx)
		a.read = c.openObjects(ctx)
	}
	a.seen = a.read()
	facts := c.judgeObjects(v, a.seen)
	if v.Bootstrapped() || !a.seen.bootstrapEnd().IsZero() {
		return facts, nil
	}
	booted := v.runningSince(servers[0])
	if refusals := c.configServerRefusals(ctx, servers); refusals != nil {
		return append(facts, c.since(fact(diagnose.ConfigServerDown, "", "%v", refusals), booted)), nil
	}
	running := fact(diagnose.BootstrapRunning, "", "the API answers, but kube-system/bootstrap is not complete")
	return append(facts, c.since(running, booted)), nil
}

func (c *collector) explainDownAPI(v *view, server cluster.Node, err error) ([]diagnose.Fact, error) {
	name, booted := "api."+v.Plan.Domain, v.runningSince(server)
	if _, foreign := errors.AsType[x509.UnknownAuthorityError](err); foreign {
		return []diagnose.Fact{c.confirmed(fact(diagnose.CertificateForeign, name, "with auth/kubeconfig: %v", err))}, nil
	}
	if invalid, found := errors.AsType[x509.CertificateInvalidError](err); found && invalid.Reason == x509.Expired {
		if time.Now().Before(invalid.Cert.NotBefore) {
			return []diagnose.Fact{fact(diagnose.CertificateEarly, name, "%v", err)}, nil
		}
		if v.Bootstrapped() {
			return []diagnose.Fact{c.since(fact(diagnose.CertificateLapsed, name, "%v", err), booted)}, nil
		}
		// Only an installed cluster can renew its certificates, so there is nothing to wait for.
		expired := fact(diagnose.CertificateExpired, name, "%v", err)
		expired.Age = time.Hour
		return []diagnose.Fact{expired}, nil
	}
	if v.Bootstrapped() {
		return nil, err
	}
	return []diagnose.Fact{c.since(fact(diagnose.APIDown, "", "the API is not ready: %v", err), booted)}, nil
}
