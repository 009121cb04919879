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
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// apiState is the connection to the cluster's API, and what was last read through it.
type apiState struct {
	client *kube.Client
	// servers names the API servers that client knows. They change when the bootstrap node is removed, and with faults.
	servers string
	// read returns the current objects, and is nil while the API is not ready. stop ends the watches that read depends on.
	read func() *objects
	stop context.CancelFunc
	// seen holds the objects that were last read.
	seen *objects

	configProbe configProbe
}

func (a *apiState) unwatch() {
	if a.read == nil {
		return
	}
	a.stop()
	a.read = nil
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
	if c.Kubeconfig == nil || len(servers) == 0 || len(v.Faults) > 0 && !v.HasQuorum() {
		return nil, nil
	}
	if wanted := v.APIServers(); a.servers != record.NodeNames(wanted) {
		a.close()
		client, err := kube.New(c.Kubeconfig, wanted, c.dialer().DialContext)
		if err != nil {
			return nil, err
		}
		a.client, a.servers = client, record.NodeNames(wanted)
	}
	_, err := a.client.Ready(ctx)
	if err != nil {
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
	refusals := c.configServerRefusals(ctx, servers)
	if refusals != nil {
		return append(facts, c.since(fact(diagnose.ConfigServerDown, "", "%v", refusals), booted)), nil
	}
	running := fact(diagnose.BootstrapRunning, "",
		"the API answers, but bootstrap has not created the ConfigMap kube-system/bootstrap that marks its end")
	return append(facts, c.since(running, booted)), nil
}

// explainDownAPI turns the error of a readiness check into a fact. It returns the error itself if the error shows no known fault.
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
		// Report the fault at once, because a cluster that has not finished bootstrap cannot renew its certificates.
		expired := fact(diagnose.CertificateExpired, name, "%v", err)
		expired.Age = pastGrace
		return []diagnose.Fact{expired}, nil
	}
	// A wait reports nothing here, because it may be waiting for just this: an upgrade and a change of certificates restart the API.
	undisturbed := !v.Impaired() && !v.LastFaultEnd().After(v.RecoveredFrom) && v.Operation.Kind == ""
	if !c.live && v.Reached == cluster.StageCluster && undisturbed {
		return []diagnose.Fact{c.confirmed(fact(diagnose.APILost, "", "the API has been ready, and now is not: %v", err))}, nil
	}
	if v.Bootstrapped() {
		return nil, err
	}
	return []diagnose.Fact{c.since(fact(diagnose.APIDown, "", "the API is not ready: %v", err), booted)}, nil
}
