package watch

import (
	"context"
	"crypto/x509"
	"errors"
	"net/netip"
	"regexp"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/guest/kube"
)

// API waits for the conditions that the cluster's API reports.
type API struct {
	Client *kube.Client
	Plan   cluster.Plan
	Events cluster.Sink
	// PoweredOn says when nodes were last started, by short name. What the API
	// stored about them before that is not believed.
	PoweredOn map[string]time.Time
	// Resumed has the nodes that have gone on from a pause since the cluster was last ready.
	Resumed map[string]bool
	// Unverified has the nodes on which a new pod must start before the cluster counts as ready.
	Unverified map[string]bool
	// ClockBehind, if set, is told when the nodes may have been paused, and since when. It is expected to end the wait.
	ClockBehind func(since time.Time)
	// SteadyFor is how long operators must have stopped progressing.
	SteadyFor time.Duration
	// Dial connects from the libvirt host, and Routers gives the addresses behind a route's name.
	Dial    kube.Dialer
	Routers func(ctx context.Context, host string) ([]netip.Addr, error)
	// Kubelets shows whether a node that is known to the API needs the certificate that is requested in its name.
	Kubelets Kubelets
	// Recovery, if set, makes a client that gets in while the API's certificate has expired.
	Recovery func(context.Context) (*kube.Client, error)

	// rejectionGrace, if set, replaces defaultRejectionGrace.
	rejectionGrace time.Duration
	// silenceLimit, if set, replaces leaseDuration as the time after which a silent kubelet is taken to have no certificate.
	silenceLimit time.Duration
}

// InstallerSteadyFor is the SteadyFor that openshift-install uses.
const InstallerSteadyFor = 30 * time.Second

// lookupTimeout bounds a question to a cluster that has just been seen ready.
const lookupTimeout = 10 * time.Second

const (
	bootstrapHint = "run `virtshift diagnose`, or `virtshift ssh bootstrap -- sudo journalctl -u release-image -u bootkube`"
	clusterHint   = "run `virtshift diagnose`, or `oc get nodes,csr,clusteroperators,machineconfigpools`"
)

// Reachable waits until an API server is ready. While its certificate has
// expired, nodes are approved through the recovery client.
func (a API) Reachable(ctx context.Context) error {
	hint := "run `virtshift diagnose`"
	if len(a.Plan.NodesOf(cluster.RoleBootstrap)) > 0 {
		hint = bootstrapHint
	}
	var recovery sync.WaitGroup
	defer recovery.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	startRecovery := sync.OnceFunc(func() { recovery.Go(func() { a.approveThroughRecovery(ctx) }) })
	return Until(ctx, a.Events, "api", hint, func() (bool, string) {
		node, err := a.Client.Ready(ctx)
		_, expired := expiredAt(err)
		switch {
		case expired && a.ClockBehind != nil:
			a.ClockBehind(time.Now()) // A cluster whose clock is behind sees no reason to renew the certificate.
		case expired && a.Recovery != nil:
			startRecovery()
		}
		if err != nil {
			return false, Describe(err)
		}
		return true, "the API server on " + node + " is ready"
	})
}

// approveThroughRecovery goes on until ctx ends.
func (a API) approveThroughRecovery(ctx context.Context) {
	var warn sync.Once
	err := poll.Until(ctx, 5*time.Second, func() (done bool, err error) {
		if a.Client, err = a.Recovery(ctx); err != nil && ctx.Err() == nil {
			warn.Do(func() {
				a.Events.Progressf(cluster.StepNote, "csr", "", "no node can be approved until the API has a new certificate, or a master lets us in: %s", Describe(err))
			})
		}
		return err == nil, nil
	})
	if err != nil {
		return
	}
	defer a.Client.Close()
	a.Events.Progressf(cluster.StepNote, "csr", "", "approving nodes with a master's recovery kubeconfig, over SSH, until the API has a new certificate")
	a.Approve(ctx).Wait()
}

func expiredAt(err error) (time.Time, bool) {
	invalid, found := errors.AsType[x509.CertificateInvalidError](err)
	if !found || invalid.Reason != x509.Expired || time.Now().Before(invalid.Cert.NotAfter) {
		return time.Time{}, false
	}
	return invalid.Cert.NotAfter, true
}

// Each change in what is seen is reported, so these even out what varies between two tries at the same state.
var (
	noise   = regexp.MustCompile(`(Get "[^"]*"|(dial|read|write) tcp [^ ]*|connect|read): |: current time \S+ is (after|before) \S+`)
	silence = regexp.MustCompile(`no route to host|i/o timeout|context deadline exceeded`)
)

// Describe says why a request failed, in the same words for each try at the same state.
func Describe(err error) string {
	if apierrors.IsNotFound(err) {
		return "the API does not serve this resource yet"
	}
	if at, expired := expiredAt(err); expired {
		return "the API's certificate expired at " + at.Local().Format(time.DateTime)
	}
	return silence.ReplaceAllString(noise.ReplaceAllString(err.Error(), ""), "no answer")
}

// describing turns a mirror and a judge of its objects into an observation.
func describing[T any](mirror *kube.Mirror[T], judge func([]T) (bool, string)) func() (bool, string) {
	return func() (bool, string) {
		objects, err := mirror.Objects()
		if err != nil {
			return false, Describe(err)
		}
		return judge(objects)
	}
}

// IngressCA returns the certificates that the routers' default one chains to, in PEM.
func (a API) IngressCA(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	managed := kube.ConfigMaps.In("openshift-config-managed")
	bundle, err := managed.Get(ctx, a.Client, "default-ingress-cert")
	if apierrors.IsNotFound(err) {
		bundle, err = managed.Get(ctx, a.Client, "router-ca") // The first releases' name for it.
	}
	return []byte(bundle.Data["ca-bundle.crt"]), err
}

// ConsoleURL is empty for a cluster without the console capability.
func (a API) ConsoleURL(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	route, err := kube.Routes.In("openshift-console").Get(ctx, a.Client, "console")
	switch {
	case apierrors.IsNotFound(err):
		return ""
	case err != nil || route.Spec.Host == "":
		return "https://console-openshift-console.apps." + a.Plan.Domain
	}
	return "https://" + route.Spec.Host
}
