package ignition

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

func TestReplacingThePullSecretLeavesNoCopyOfTheOldSecret(t *testing.T) {
	const old, own = `{"auths":{"a.test":{"auth":"b2xkOm9sZA=="}}}`, `{"auths":{"b.test":{"auth":"b3duOm93bg=="}}}`
	const manifestPath = "/opt/openshift/manifests/openshift-config-secret-pull-secret.yaml"
	manifest := func(secret string) string {
		return ".dockerconfigjson: " + base64.StdEncoding.EncodeToString([]byte(secret))
	}
	for version, extra := range map[string]string{"2.2.0": `"filesystem": "root",`, "3.2.0": ""} {
		entry := func(path, text string) string {
			return fmt.Sprintf(`{%s "path": %q, "mode": 384, "contents": %s}`, extra, path, encode(inline([]byte(text))))
		}
		files := map[string][]byte{
			"bootstrap.ign": fmt.Appendf(nil, `{"ignition": {"version": %q}, "storage": {"files": [%s, %s, %s]}}`,
				version, entry(pullSecretPath, old+"\n"), entry(manifestPath, manifest(old)), entry("/etc/motd", "kept")),
			stateFile: fmt.Appendf(nil, `{"*installconfig.InstallConfig": %q, "*tls.BootstrapSSHKeyPair": {"Priv": "a2V5"}}`, old),
		}
		check(t, ReplacePullSecret(files, own))
		c, err := parseConfig(files["bootstrap.ign"])
		check(t, err)
		got := fmt.Sprintf("%s %s %s %s", c.files[pullSecretPath], c.files[manifestPath], c.files["/etc/motd"], files[stateFile])
		want := own + "\n " + manifest(own) + ` kept {"*tls.BootstrapSSHKeyPair":{"Priv":"a2V5"}}`
		if got != want || strings.Count(string(c.raw), `"mode":384`) != 3 {
			t.Errorf("spec %s: got %s\nwant %s\nin %s", version, got, want, c.raw)
		}
	}
}
