package nodecerts

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/virtshift/virtshift/internal/guest/kube"
)

// Lasting is how long a certificate must have left to be let be. OpenShift issues them for 30 days.
const Lasting = 21 * 24 * time.Hour

const (
	signerOperator, signerUser = "openshift-kube-controller-manager-operator", "openshift-kube-controller-manager"
	// notAfter tells an operator when to issue a Secret's certificate again, and it does so at once if that is no date.
	notAfter = "auth.openshift.io/certificate-not-after"
)

// apiServerNamespaces hold the aggregator's signer, the API servers' own certificates, and those
// with which the controller manager and the scheduler log in.
var apiServerNamespaces = []string{"openshift-kube-apiserver-operator", "openshift-kube-apiserver", "openshift-config-managed"}

func endsSoon(c *x509.Certificate) bool { return time.Until(c.NotAfter) < Lasting }

// certificateOf is nil for a Secret with none.
func certificateOf(secret corev1.Secret) *x509.Certificate {
	if certificates, err := cert.ParseCertsPEM(secret.Data[corev1.TLSCertKey]); err == nil {
		return certificates[0]
	}
	return nil
}

// Renewal has the operators replace the control plane's short-lived certificates.
type Renewal struct {
	Client *kube.Client
	// asked has the Secrets whose renewal has been asked for, each of which is asked once.
	asked []string
	// Expiry is the first among the Secrets that the last Step saw.
	Expiry time.Time
}

// Step does what can be done now. Its error says what is still awaited.
func (r *Renewal) Step(ctx context.Context) error {
	signer, err := kube.Secrets.In(signerUser).Get(ctx, r.Client, "csr-signer")
	if err != nil {
		return err
	}
	current := certificateOf(signer)
	if current == nil {
		return errors.New("the Secret csr-signer has no certificate")
	}
	r.Expiry = current.NotAfter
	if !endsSoon(current) {
		return r.stepAPIServers(ctx)
	}
	err = r.once(signer, func() error {
		secrets := kube.Secrets.In(signerOperator)
		return errors.Join(secrets.Delete(ctx, r.Client, "csr-signer-signer"), secrets.Delete(ctx, r.Client, "csr-signer"))
	})
	return cmp.Or(err, r.stepAPIServers(ctx), errors.New("the operator starts to use the kubelets' new signer five minutes after making it"))
}

// stepAPIServers takes signers first, since no certificate outlasts its signer.
func (r *Renewal) stepAPIServers(ctx context.Context) error {
	var due []corev1.Secret
	for _, namespace := range apiServerNamespaces {
		secrets, err := kube.Secrets.In(namespace).List(ctx, r.Client)
		if err != nil {
			return err
		}
		for _, secret := range secrets {
			// A Secret with an owner is a copy for one revision of the API server, and no operator renews it.
			c, copied := certificateOf(secret), slices.ContainsFunc(secret.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "ConfigMap" })
			if c == nil || copied || !metav1.HasAnnotation(secret.ObjectMeta, notAfter) {
				continue
			}
			if c.NotAfter.Before(r.Expiry) {
				r.Expiry = c.NotAfter
			}
			// A new ten-year signer would break the user's kubeconfig.
			const longestLife = 366 * 24 * time.Hour
			_, undated := time.Parse(time.RFC3339, secret.Annotations[notAfter])
			if undated != nil || endsSoon(c) && c.NotAfter.Sub(c.NotBefore) < longestLife && !slices.Contains(r.asked, keyOf(secret)) {
				due = append(due, secret)
			}
		}
	}
	if signers := slices.DeleteFunc(slices.Clone(due), func(secret corev1.Secret) bool { return !certificateOf(secret).IsCA }); len(signers) > 0 {
		due = signers
	}
	for _, secret := range due {
		err := r.once(secret, func() error {
			patch := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{notAfter: "renew"}}}
			return kube.Secrets.In(secret.Namespace).Merge(ctx, r.Client, secret.Name, patch)
		})
		if err != nil {
			return err
		}
	}
	if len(due) > 0 {
		return fmt.Errorf("the operator has yet to issue %s again", keyOf(due[0]))
	}
	return nil
}

func keyOf(secret corev1.Secret) string { return secret.Namespace + "/" + secret.Name }

func (r *Renewal) once(secret corev1.Secret, ask func() error) error {
	if slices.Contains(r.asked, keyOf(secret)) {
		return nil
	}
	err := ask()
	if err == nil {
		r.asked = append(r.asked, keyOf(secret))
	}
	return err
}
