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

// judgeInterval is the time between two checks of whether a node needs a requested certificate. Each check logs in to the node.
const judgeInterval = 5 * time.Second

// answerGrace is how long the approver still waits for the API server to confirm an approval, once the approver is told to stop.
const answerGrace = 5 * time.Second

// Approver approves the certificate requests of planned nodes that need them. On platform none there are no Machines, so nothing in the
// cluster approves those requests.
type Approver struct {
	api     API
	changed chan struct{}
	csrs    *kube.Mirror[certificatesv1.CertificateSigningRequest]
	// handled holds the requests that have been approved, or will never be approved.
	handled map[types.UID]bool
	// claims holds the pending requests that match a planned node, and whether the node needs the certificate.
	claims map[types.UID]*claim
	// failing holds the requests whose approval has failed so far.
	failing     map[types.UID]failure
	listRefused bool
	done        chan struct{}
	idle        chan struct{}
}

// Approve starts to approve certificate requests in the background, until ctx ends.
func (a API) Approve(ctx context.Context) *Approver {
	approver := &Approver{
		api: a, changed: make(chan struct{}, 1), done: make(chan struct{}), idle: make(chan struct{}),
		handled: map[types.UID]bool{}, claims: map[types.UID]*claim{}, failing: map[types.UID]failure{},
	}
	approver.csrs = kube.CSRs.Mirror(ctx, a.Client, approver.changed)
	go approver.run(ctx)
	return approver
}

// Idle waits until every known request that should be approved has been approved. A node becomes Ready before its serving request is
// approved, but `oc logs` fails until then.
func (p *Approver) Idle(ctx context.Context) error {
	select {
	case <-p.idle:
		return nil
	case <-ctx.Done():
		return &Unmet{Condition: "csr", Seen: "a node's certificate request is still pending", Since: time.Now(), Hint: clusterHint,
			Cause: context.Cause(ctx)}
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

// approvePending judges every pending request, and reports whether no request needs another attempt.
func (p *Approver) approvePending(ctx context.Context) bool {
	csrs, err := p.csrs.Objects()
	finished := err == nil
	if (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) && !p.listRefused {
		p.listRefused = true
		p.api.Events.Progressf(cluster.StepWarning, "csr", "", "no certificate request can be approved: %s",
			redact.StripControl(err.Error()))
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

// approveIfNeeded approves a request that matches a node, if the node needs the certificate. settled is false while Idle should keep
// waiting for the request.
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
		// A node becomes Ready without its serving certificate, so wait a while for a busy node to answer. Do not wait for ever, because
		// the node may be powered off.
		return csr.Spec.Username == bootstrapper || time.Since(c.firstSeen) > leaseDuration, nil
	case notNeededNow:
	}
	return true, nil
}

// judge decides again whether the node needs the certificate. If it does not, judge tells the user once that the request is left pending.
// That is a note and not a warning, because it is normal for a kubelet that restarts to leave its earlier request behind.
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

// report warns that a request cannot be approved. It warns at once if the API refuses the approval. It warns of other errors only after
// 30 seconds, because conflicts and restarts of the server pass by themselves.
func (p *Approver) report(ctx context.Context, csr certificatesv1.CertificateSigningRequest, node cluster.Node, err error) {
	const mayFail = 30 * time.Second
	failure, known := p.failing[csr.UID]
	if !known {
		failure.since = time.Now()
	}
	refused := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsInvalid(err)
	if !failure.shown && ctx.Err() == nil && (refused || time.Since(failure.since) > mayFail) {
		failure.shown = true
		p.api.Events.Progressf(cluster.StepWarning, "csr", node.Name, "%s cannot be approved: %s", csr.Name,
			redact.StripControl(err.Error()))
	}
	p.failing[csr.UID] = failure
}

// failure records when the approval of a request first failed, and whether the user has been warned.
type failure struct {
	since time.Time
	shown bool
}

// approve marks a request as approved. It sends the same version of the object that was checked, so the server refuses the update if the
// request has been replaced or decided since.
//
// If ctx ends during the update, approve still waits up to answerGrace for the server's response. The server may already have stored the
// approval, and without the response the user would never be told of it.
func (p *Approver) approve(ctx context.Context, csr certificatesv1.CertificateSigningRequest) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	updateCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(answerGrace, cancel) })()
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "VirtshiftApprove", Message: "The request matches a node that virtshift made.",
	}}
	raw, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&csr)
	if err != nil {
		return err
	}
	return kube.CSRs.Using(p.api.Client, func(api dynamic.ResourceInterface) error {
		_, err := api.Update(updateCtx, &unstructured.Unstructured{Object: raw}, metav1.UpdateOptions{}, "approval")
		return err
	})
}
