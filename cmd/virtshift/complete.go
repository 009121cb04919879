package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/provision"
)

// completionTimeout keeps a slow libvirt from freezing the user's shell.
const completionTimeout = 3 * time.Second

// completeFrom offers the names of whatever list finds, and nothing if it fails.
func completeFrom[T any](a *app, command *cobra.Command, list func(context.Context, provision.Options) ([]T, error), name func(T) string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	options := a.options()
	options.Events = nil
	items, _ := list(ctx, options)
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeClusters(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(a, command, provision.List, func(c provision.ClusterStatus) string { return c.Name })
}

func (a *app) completeSnapshots(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(a, command, provision.Snapshots, func(s provision.Snapshot) string { return s.Name })
}

func (a *app) completeNodes(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	nodes := func(ctx context.Context, options provision.Options) ([]provision.NodeStatus, error) {
		status, err := provision.Status(ctx, options)
		return status.Nodes, err
	}
	return completeFrom(a, command, nodes, func(n provision.NodeStatus) string { return n.Name })
}

func completeStages(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	for _, stage := range cluster.Stages() {
		names = append(names, string(stage))
	}
	return names, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(command, args, typed)
	}
}
