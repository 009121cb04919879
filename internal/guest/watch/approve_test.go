package watch

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/rest"

	"github.com/virtshift/virtshift/fixtures/pki"
	"github.com/virtshift/virtshift/internal/guest/kube"
)

// submit creates a request as its sender, since the server fills in who that is.
func (r *rig) submit(name string, request request) {
	r.t.Helper()
	csr := request.encode()
	csr.Name = name
	text, err := json.Marshal(csr)
	r.check(err)
	r.check(r.Client(r.t, request.Username, request.Groups...).Ensure(r.ctx, csrsPath, string(text)))
}

// causeConflicts edits a request just ahead of each of the first approvals.
func (r *rig) causeConflicts(count int32) (conflicts *atomic.Int32) {
	conflicts = new(atomic.Int32)
	r.behindProxy(func(_ http.ResponseWriter, request *http.Request) bool {
		if path, approval := strings.CutSuffix(request.URL.Path, "/approval"); approval && conflicts.Load() < count {
			_ = r.Admin.Patch(r.ctx, path, fmt.Sprintf(`{"metadata": {"annotations": {"edit": "%d"}}}`, conflicts.Load()))
		}
		return false
	}, func(response *http.Response) error {
		if response.StatusCode == http.StatusConflict {
			conflicts.Add(1)
		}
		return nil
	})
	return conflicts
}

// behindProxy puts a proxy before the server. before sees each request, and reports whether it has answered it.
func (r *rig) behindProxy(before func(http.ResponseWriter, *http.Request) bool, after func(*http.Response) error) {
	r.t.Helper()
	config, err := r.api.Client.Config(r.ctx)
	r.check(err)
	transport, err := rest.TransportFor(config)
	r.check(err)
	onward := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ModifyResponse: after,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(&url.URL{Scheme: "https", Host: "192.168.126.11:6443"})
		},
	}
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !before(w, request) {
			onward.ServeHTTP(w, request)
		}
	}))
	ca := pki.NewCA(pki.Subject{Name: "proxy", Lifetime: time.Hour})
	proxy.EnableHTTP2 = true
	proxy.TLS = &tls.Config{
		Certificates: []tls.Certificate{ca.Issue(pki.Subject{Name: "api", Hosts: []string{"api." + domain}, Lifetime: time.Hour}).TLS()}}
	proxy.StartTLS()
	r.t.Cleanup(proxy.Close)
	r.connect(pki.Kubeconfig("demo", "https://api."+domain+":6443", ca.Cert, "admin", ca), proxy.Listener.Addr().String())
}

func TestApprovesPlannedNodesOnlyDespiteConflicts(t *testing.T) {
	r := newRig(t)
	conflicts := r.causeConflicts(3)
	r.submit("stranger", clientRequest("worker-7."+domain))
	ctx, cancel := context.WithCancel(r.ctx)
	approver := r.api.Approve(ctx)
	defer approver.Wait()
	defer cancel()
	r.await(`stranger is left pending: the request is for "system:node:worker-7.`)
	// Requests are dealt with in the order of their names.
	r.submit("a-renewal", renewal())
	r.submit("by-ovn", networkRequest())
	r.submit("client", clientRequest(worker))
	if before := r.await("worker-0: approved the client certificate request client"); len(before) > 0 {
		t.Errorf("the cluster's own requests were reported: %q", before)
	}
	r.submit("serving", servingRequest(worker, "192.168.126.51"))
	r.await("worker-0: approved the serving certificate request serving")
	r.check(approver.Idle(ctx))

	csrs, err := kube.CSRs.List(ctx, r.api.Client)
	r.check(err)
	var approved []string
	for _, csr := range csrs {
		if len(csr.Status.Conditions) == 1 && csr.Status.Conditions[0].Type == certificatesv1.CertificateApproved {
			approved = append(approved, csr.Name)
		}
	}
	if got := strings.Join(approved, " "); got != "client serving" || conflicts.Load() < 3 {
		t.Errorf("approved %q after %d conflicts", got, conflicts.Load())
	}
}

func TestAnApprovalIsReportedIfTheApproverIsStoppedBeforeTheAnswer(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.behindProxy(func(http.ResponseWriter, *http.Request) bool { return false }, func(response *http.Response) error {
		if strings.HasSuffix(response.Request.URL.Path, "/approval") {
			cancel()
		}
		return nil
	})
	r.submit("first", clientRequest(worker))
	r.submit("second", clientRequest(worker))
	r.api.Approve(ctx).Wait()
	if got := strings.Join(r.messages, "\n"); got != "note csr worker-0: approved the client certificate request first" {
		t.Errorf("want the first approval alone, got %q", got)
	}
}

func TestAnErrorInApprovingIsShown(t *testing.T) {
	r := newRig(t)
	r.behindProxy(func(w http.ResponseWriter, request *http.Request) bool {
		if strings.HasSuffix(request.URL.Path, "/approval") {
			http.Error(w, "this user may only list requests", http.StatusForbidden)
			return true
		}
		return false
	}, nil)
	r.submit("client", clientRequest(worker))
	ctx, cancel := context.WithCancel(r.ctx)
	approver := r.api.Approve(ctx)
	defer approver.Wait()
	defer cancel()
	r.await("warning csr worker-0: client cannot be approved: this user may only list requests")
}

func TestNodesAreApprovedWhileTheAPIsCertificateHasExpired(t *testing.T) {
	r := newRig(t)
	inside := r.api.Client
	r.api.Recovery = func(context.Context) (*kube.Client, error) { return inside, nil }
	ca := pki.NewCA(pki.Subject{Name: "signer", From: longAgo, Lifetime: pki.Day})
	var serving atomic.Pointer[tls.Certificate]
	issue := func(lifetime time.Duration) {
		serving.Store(new(ca.Issue(pki.Subject{Name: "api", Hosts: []string{"api." + domain}, From: longAgo, Lifetime: lifetime}).TLS()))
	}
	issue(time.Minute)
	outside := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	outside.Config.ErrorLog = log.New(io.Discard, "", 0)
	outside.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return serving.Load(), nil }}
	outside.StartTLS()
	defer outside.Close()
	r.connect(pki.Kubeconfig("demo", "https://api."+domain+":6443", ca.Cert, "admin", ca), outside.Listener.Addr().String())

	r.submit("client", clientRequest(worker))
	done := r.background(r.api.Reachable)
	r.await("worker-0: approved the client certificate request client")
	r.stillWaiting(done)
	issue(pki.Day)
	r.check(<-done)
}
