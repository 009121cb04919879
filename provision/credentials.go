package provision

import (
	"context"
	"errors"
	"io/fs"

	"github.com/virtshift/virtshift/internal/guest/addons"
	"github.com/virtshift/virtshift/internal/workflow/access"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// ClusterCredentials are what a browser, `oc login` and podman need.
type ClusterCredentials struct {
	// ConsoleURL is empty for a cluster that has no console, and Registry without that add-on.
	ConsoleURL string  `json:"consoleURL"`
	APIURL     string  `json:"apiURL"`
	Registry   string  `json:"registry"`
	Kubeconfig string  `json:"kubeconfig"`
	Logins     []Login `json:"logins"`
}

// Login is a user with its password, in clear text.
type Login struct {
	User     string `json:"user"`
	Password string `json:"password"`
}

// Credentials reads a cluster's logins from its directory: kubeadmin's, and then those of the add-on users.
func Credentials(ctx context.Context, options Options) (ClusterCredentials, error) {
	return withCluster(ctx, options, func(c *target.Cluster) (ClusterCredentials, error) {
		if err := c.Files.NeedKubeconfig(); err != nil {
			return ClusterCredentials{}, err
		}
		p, err := project.Inspect(c.Files.Dir, c.URI)
		if err != nil {
			return ClusterCredentials{}, err
		}
		plan := c.State.Plan
		credentials := ClusterCredentials{
			ConsoleURL: c.State.ConsoleURL, APIURL: "https://api." + plan.Domain + ":6443", Kubeconfig: c.Files.Assets.KubeconfigPath(), Logins: []Login{},
		}
		if c.State.Running.Version == "" {
			credentials.ConsoleURL = "https://console-openshift-console.apps." + plan.Domain
		}
		if p.Spec.Addons.Registry {
			credentials.Registry = addons.RegistryHost(plan)
		}
		for _, user := range append([]string{"kubeadmin"}, p.Spec.Addons.Users...) {
			if password, err := c.Files.Password(user); err == nil {
				credentials.Logins = append(credentials.Logins, Login{user, string(password)})
			} else if !errors.Is(err, fs.ErrNotExist) {
				return ClusterCredentials{}, err
			}
		}
		return credentials, nil
	})
}

// CA returns the authorities of a cluster's API and routes, in PEM.
func CA(ctx context.Context, options Options) (string, error) {
	return withCluster(ctx, options, func(c *target.Cluster) (string, error) { return access.Authorities(ctx, c, options.Events) })
}
