package watch

import (
	"errors"
	"testing"
)

func TestAnExpiredKubeletIsDescribedAlikeAtEachTry(t *testing.T) {
	const expired = "tls: failed to verify certificate: x509: certificate has expired or is not yet valid"
	if got := Describe(errors.New(expired + ": current time 2030-02-12T05:32:24Z is after 2030-01-31T05:21:00Z")); got != expired {
		t.Errorf("got %q", got)
	}
}
