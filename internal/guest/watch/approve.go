package watch

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/redact"
	"github.com/virtshift/virtshift/internal/guest/kube"
)

// judgeInterval is how often a request is judged again, which takes a login to its node.
const judgeInterval = 5 * time.Second

// Approver approves the certificate requests of planned nodes that need them. On platform
// none there are no Machines, so nothing in the cluster does.
type Approver struct {
	api     API
	changed chan struct{}
	csrs    *kube.Mirror[certificatesv1.CertificateSigningRequest]
	// handled holds the requests that we have approved or passed over.
	handled map[types.UID]bool
	// claims holds the requests that match a node, with what is known of that node's need.
	claims map[types.UID]*claim
	// failing holds those that we could not approve yet.
	failing     map[types.UID]failure
	listRefused bool
	done        chan struct{}
	idle        chan struct{}
}

// Approve starts approving, until ctx ends.
func (a API) Approve(ctx context.Context) *Approver {
	approver := &Approver{
		api: a, changed: make(chan struct{}, 1), done: make(chan struct{}), idle: make(chan struct{}),
		handled: map[types.UID]bool{}, claims: map[types.UID]*claim{}, failing: map[types.UID]failure{},
	}
	approver.csrs = kube.CSRs.Mirror(ctx, a.Client, approver.changed)
	go approver.run(ctx)
	return approver
}

// Idle waits until no request that we know of and would approve is pending. A
// node is Ready before its serving request is approved, and `oc logs` needs that.
func (p *Approver) Idle(ctx context.Context) error {
	select {
	case <-p.idle:
		return nil
	case <-ctx.Done():
		return &Unmet{Condition: "csr", Seen: "a node's request is still pending", Since: time.Now(), Hint: clusterHint, Cause: context.Cause(ctx)}
	}
}

// Wait returns once the approver has stopped.
func (p *Approver) Wait() { <-p.done }

func (p *Approver) run(ctx context.Context) {
	defer close(p.done)
	for ctx.Err() == nil {
		var idle chan<- struct{}
		again := pollInterval
		if p.approvePending(ctx) {
			idle, again = p.idle, judgeInterval
		}
		select {
		case <-p.changed:
		case <-time.After(again):
		case idle <- struct{}{}:
		case <-ctx.Done():
		}
	}
}

// approvePending deals with every pending request, and reports whether none is left to try again.
func (p *Approver) approvePending(ctx context.Context) bool {
	csrs, err := p.csrs.Objects()
	finished := err == nil
	if (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) && !p.listRefused {
		p.listRefused = true
		p.api.Events.Progressf(cluster.StepWarning, "csr", "", "no request can be approved: %s", redact.StripControl(err.Error()))
	}
	for _, csr := range csrs {
		if len(csr.Status.Conditions) > 0 || p.handled[csr.UID] {
			continue
		}
		node, kind, err := match(p.api.Plan, csr)
		switch {
		case err != nil && awaitsAnotherApprover(csr):
			continue
		case err != nil:
			p.api.Events.Progressf(cluster.StepWarning, "csr", "", "%s is left pending: %s", csr.Name, redact.StripControl(err.Error()))
			p.handled[csr.UID] = true
		default:
			settled, err := p.approveIfNeeded(ctx, csr, node, kind)
			if err != nil {
				p.report(ctx, csr, node, err)
			}
			finished = finished && settled
		}
	}
	return finished
}

// approveIfNeeded deals with a request that matches a node. settled says that a wait need not outlast the request.
func (p *Approver) approveIfNeeded(
	ctx context.Context, csr certificatesv1.CertificateSigningRequest, node cluster.Node, kind string,
) (settled bool, err error) {
	c, known := p.claims[csr.UID]
	if !known {
		c = &claim{csr: csr, node: node, need: needUnknown, firstSeen: time.Now()}
		p.claims[csr.UID] = c
	}
	if c.need == needed || time.Since(c.judged) >= judgeInterval {
		if err := p.judge(ctx, c); err != nil {
			return false, err
		}
	}
	switch c.need {
	case needed:
		if err := p.approve(ctx, csr); err != nil {
			return false, err
		}
		p.api.Events.Progressf(cluster.StepNote, "csr", node.Name, "approved the %s certificate request %s", kind, csr.Name)
		p.handled[csr.UID] = true
	case neverNeeded:
		p.handled[csr.UID] = true
	case needUnknown:
		// A node is Ready without its serving certificate, so a busy node gets time to answer. A node that is off never will.
		return csr.Spec.Username == bootstrapper || time.Since(c.firstSeen) > leaseDuration, nil
	case notNeededNow:
	}
	return true, nil
}

// judge updates the verdict on a request, and reports a refusal once. That is only a note,
// since a kubelet that restarts leaves its earlier request behind.
func (p *Approver) judge(ctx context.Context, c *claim) error {
	verdict, err := p.api.judgeNeed(ctx, c)
	if err != nil {
		return err
	}
	c.need, c.judged = verdict, time.Now()
	if (verdict == notNeededNow || verdict == neverNeeded) && !c.reported {
		c.reported = true
		p.api.Events.Progressf(cluster.StepNote, "csr", c.node.Name,
			"%s is left pending: the node has had a valid certificate since that request was made", c.csr.Name)
	}
	return nil
}

// report shows a refusal at once, and any other failure when it has lasted:
// a conflict or a restarting server passes by itself.
func (p *Approver) report(ctx context.Context, csr certificatesv1.CertificateSigningRequest, node cluster.Node, err error) {
	const mayFail = 30 * time.Second
	failure, known := p.failing[csr.UID]
	if !known {
		failure.since = time.Now()
	}
	refused := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsInvalid(err)
	if !failure.shown && ctx.Err() == nil && (refused || time.Since(failure.since) > mayFail) {
		failure.shown = true
		p.api.Events.Progressf(cluster.StepWarning, "csr", node.Name, "%s cannot be approved: %s", csr.Name, redact.StripControl(err.Error()))
	}
	p.failing[csr.UID] = failure
}

type failure struct {
	since time.Time
	shown bool
}

// approve sends back the very object that was matched, so the server refuses
// it if the request has been replaced or decided since.
func (p *Approver) approve(ctx context.Context, csr certificatesv1.CertificateSigningRequest) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "VirtshiftApprove", Message: "The request matches a node that virtshift made.",
	}}
	raw, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&csr)
	if err != nil {
		return err
	}
	return kube.CSRs.Using(p.api.Client, func(api dynamic.ResourceInterface) error {
		_, err := api.Update(ctx, &unstructured.Unstructured{Object: raw}, metav1.UpdateOptions{}, "approval")
		return err
	})
}
