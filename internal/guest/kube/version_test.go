package kube

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestWhatAClusterVersionSays(t *testing.T) {
	const (
		old      = "{version: 4.18.0, image: r@sha256:a, state: Completed}"
		onOld    = "desired: {version: 4.18.0, image: r@sha256:a}, history: [" + old + "]"
		accepted = "desired: {version: 4.19.0, image: r@sha256:b}, history: [{version: 4.19.0, image: r@sha256:b, state: "
		rejected = onOld + `, conditions: [{type: ReleaseAccepted, status: "False", message: 'image="r@sha256:b" failed'}]`
		multi    = onOld + `, conditions: [{type: ReleaseAccepted, status: "True", message: 'Payload loaded architecture="Multi"'}]`
		invalid  = onOld + `, conditions: [{type: Invalid, status: "True", message: no such update}]`
	)
	for _, c := range []struct{ name, request, status, running, upgradingTo, rejection string }{
		{"before the operator starts", "", "", "", "", ""},
		{"installing", "", "desired: {version: 4.18.0}, history: [{version: 4.18.0, state: Partial}]", "", "", ""},
		{"installed", "", onOld, "4.18.0", "", ""},
		{"just asked for an image", "image: r@sha256:b", onOld, "4.18.0", "r@sha256:b", ""},
		{"just asked for a version", "version: 4.19.0", onOld, "4.18.0", "4.19.0", ""},
		{"asked for the same image in a mirror", "image: mirror@sha256:a", onOld, "4.18.0", "", ""},
		{"under way", "image: r@sha256:b", accepted + "Partial}, " + old + "]", "4.18.0", "4.19.0", ""},
		{"under way, and the request cleared", "", accepted + "Partial}, " + old + "]", "4.18.0", "4.19.0", ""},
		{"complete", "image: r@sha256:b", accepted + "Completed}, " + old + "]", "4.19.0", "", ""},
		{"rejected", "image: r@sha256:b", rejected, "4.18.0", "r@sha256:b", `image="r@sha256:b" failed`},
		{"an earlier request was rejected", "image: r@sha256:c", rejected, "4.18.0", "r@sha256:c", ""},
		{"a rejected request was cleared", "", rejected, "4.18.0", "", ""},
		{"invalid", "version: 9.9.9", invalid, "4.18.0", "9.9.9", "no such update"},
		{"just asked for every architecture", "version: 4.18.0, architecture: Multi", onOld, "4.18.0", "4.18.0", ""},
		{"runs on every architecture", "version: 4.18.0, architecture: Multi", multi, "4.18.0", "", ""},
	} {
		var raw unstructured.Unstructured
		if err := yaml.Unmarshal([]byte("{spec: {desiredUpdate: {"+c.request+"}}, status: {"+c.status+"}}"), &raw.Object); err != nil {
			t.Fatal(c.name, err)
		}
		version, err := decode[ClusterVersion](&raw)
		if err != nil {
			t.Fatal(c.name, err)
		}
		got := [3]string{version.Running().String(), version.UpgradingTo().String(), version.Rejection()}
		if want := [3]string{c.running, c.upgradingTo, c.rejection}; got != want {
			t.Errorf("%s: got %q, want %q", c.name, got, want)
		}
	}
}
