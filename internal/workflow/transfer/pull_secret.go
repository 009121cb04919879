package transfer

import (
	"context"
	"encoding/json"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/ignition"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/registry"
	"github.com/virtshift/virtshift/internal/service"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/scaffold"
)

// placeholderRegistry is the only entry of the pull secret in OKD's guides.
const placeholderRegistry = "fake"

// HoldsLogin reports whether the export would hand over a login to a registry. The config, the
// assets and the running cluster are each asked, since the user can change any of them alone.
func (e *Export) HoldsLogin(ctx context.Context) bool {
	plan := e.Record.State().Plan
	isReal := func(secret cluster.Secret) bool { return holdsLogin(secret, plan) }
	return slices.ContainsFunc(e.files.pullSecrets(e.project), isReal) || isReal(readiness.CurrentPullSecret(ctx, e.View()))
}

func (f files) pullSecrets(p *project.Project) []cluster.Secret {
	return []cluster.Secret{p.Assets.PullSecret(), cluster.PullSecretOf(cluster.File{Data: f[project.InstallConfigFile]})}
}

// holdsLogin takes a secret that it cannot read for a real secret.
func holdsLogin(secret cluster.Secret, plan cluster.Plan) bool {
	if strings.TrimSpace(string(secret)) == "" {
		return false
	}
	var document struct{ Auths map[string]json.RawMessage }
	if json.Unmarshal([]byte(secret), &document) != nil || document.Auths == nil {
		return true
	}
	delete(document.Auths, placeholderRegistry)
	// The entry for the image cache only repeats the other entries.
	delete(document.Auths, net.JoinHostPort(plan.CacheHost(), strconv.Itoa(service.CachePort)))
	return len(document.Auths) > 0
}

// ReadPullSecret reads the importer's own pull secret from a file.
func ReadPullSecret(path string) (cluster.Secret, error) {
	text, err := scaffold.ReadPullSecret(path)
	if err != nil {
		return "", err
	}
	if _, err := registry.ParsePullSecret(cluster.Secret(text)); err != nil {
		return "", fault.Invalid("the pull secret in %s %w", path, err).Remedy("download it again")
	}
	return cluster.Secret(text), nil
}

// replacePullSecret puts a secret in the config and in the assets.
func (f files) replacePullSecret(secret cluster.Secret) (err error) {
	if config := f[project.InstallConfigFile]; config != nil {
		if f[project.InstallConfigFile], err = cluster.WithPullSecret(cluster.File{Data: config}, secret); err != nil {
			return err
		}
	}
	return ignition.ReplacePullSecret(f, secret)
}
