// Package extras converges a ready cluster's add-ons.
package extras

import (
	"context"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/addons"
	"github.com/virtshift/virtshift/internal/guest/kube"
	"github.com/virtshift/virtshift/internal/guest/nodessh"
	"github.com/virtshift/virtshift/internal/workflow/readiness"
	"github.com/virtshift/virtshift/internal/workflow/target"
)

// Converge returns once the add-ons work, and the operators have settled after them.
// The manifests come last, since they may want the rest.
func Converge(ctx context.Context, l *target.Locked, wanted cluster.Addons, manifests []addons.Manifest) error {
	if !wanted.Storage && !wanted.Registry && len(wanted.Users)+len(manifests) == 0 {
		return nil
	}
	c, err := open(l)
	if err != nil {
		return err
	}
	defer c.Client.Close()
	return c.Client.WhilePermitted(ctx, kube.ForbiddenGrace, func(ctx context.Context) error { return ensure(ctx, l, c, wanted, manifests) })
}

func ensure(ctx context.Context, l *target.Locked, c *addons.Cluster, wanted cluster.Addons, manifests []addons.Manifest) error {
	for _, step := range []struct {
		wanted bool
		run    func() error
	}{
		{wanted.Storage, func() error { return c.EnsureStorage(ctx, podNodes(l)) }},
		{wanted.Registry, func() error { return c.EnableRegistry(ctx) }},
		{len(wanted.Users) > 0, func() error { return setUsers(ctx, l, c, wanted.Users) }},
		{len(manifests) > 0, func() error { return c.Apply(ctx, manifests) }},
	} {
		if step.wanted {
			if err := step.run(); err != nil {
				return err
			}
		}
	}
	if !c.Disturbed || len(l.Record.State().NodesLeftOff()) > 0 {
		return nil
	}
	// An operator may not say at once that it is progressing, so only a calm that we have watched counts.
	for _, node := range c.Plan.Nodes {
		c.Resumed[node.Name] = true
	}
	return readiness.AfterChange(ctx, l, c.API)
}

// AfterScale gives new workers their volumes, if the cluster has that add-on.
func AfterScale(ctx context.Context, l *target.Locked) error {
	c, err := open(l)
	if err != nil {
		return err
	}
	defer c.Client.Close()
	if !c.HasStorage(ctx) {
		return nil
	}
	return c.Client.WhilePermitted(ctx, kube.ForbiddenGrace, func(ctx context.Context) error { return c.EnsureStorage(ctx, podNodes(l)) })
}

func open(l *target.Locked) (*addons.Cluster, error) {
	api, err := readiness.API(l.View(), l.Record.State(), l.Events)
	return &addons.Cluster{API: api, RunOnNode: func(ctx context.Context, node cluster.Node, command string) error {
		client, err := nodessh.Dial(ctx, l.Host, node, l.Files.SSHKey())
		if err != nil {
			return err
		}
		defer func() { _ = client.Close() }()
		_, err = nodessh.Output(ctx, client, command)
		return err
	}}, err
}

func podNodes(l *target.Locked) []cluster.Node {
	state := l.Record.State()
	return slices.DeleteFunc(state.NodesToRun(), func(node cluster.Node) bool { return node.Role != cluster.RoleWorker && !state.Plan.MastersSchedulable })
}

func setUsers(ctx context.Context, l *target.Locked, c *addons.Cluster, users []string) error {
	if !c.HasOAuth(ctx) {
		return nil
	}
	logins := make([]addons.Login, len(users))
	for i, user := range users {
		password, err := l.Files.EnsurePassword(user)
		if err != nil {
			return err
		}
		logins[i] = addons.Login{User: user, Password: password}
	}
	return c.SetUsers(ctx, logins)
}
