package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/provision"
)

func newStatus(a *app) *cobra.Command {
	return a.takesName(&cobra.Command{
		Use: "status [NAME]", GroupID: groupInspect,
		Short:   "Show one cluster and its nodes",
		Long:    "Shows a cluster as libvirt has it, and when its certificates expire. A start after\nthat first has them renewed.",
		Example: "  virtshift status demo\n  virtshift status --output json",
		RunE: func(command *cobra.Command, _ []string) error {
			status, err := provision.Status(command.Context(), a.options())
			if err != nil {
				return err
			}
			return a.print(status, func(w io.Writer) { writeStatus(w, status) })
		},
	})
}

func writeStatus(w io.Writer, status provision.ClusterStatus) {
	fmt.Fprintf(w, "Name:\t%s\nState:\t%s\n", status.Name, status.State)
	fmt.Fprintf(w, "Stage:\t%s (up asked for %s)\n", cmp.Or(status.Stage, "none confirmed yet"), status.RequestedStage)
	fmt.Fprintf(w, "Domain:\t%s on %s\nDirectory:\t%s\n", status.Domain, status.Subnet, status.Dir)
	writeFields(w, "Version", status.Version, "Upgrading to", status.UpgradingTo)
	writeFields(w, "Console", status.ConsoleURL, "Kubeconfig", status.Kubeconfig, "Created", localTime(status.Created))
	if status.LoadBalancer {
		fmt.Fprintf(w, "Load balancer:\t%s\n", cluster.Network{CIDR: status.Subnet}.Gateway())
	}
	if status.Exposed.IsValid() {
		fmt.Fprintf(w, "Exposed at:\t%s\n", status.Exposed)
	}
	if !status.CertificatesExpire.IsZero() {
		fmt.Fprintf(w, "Certificates:\tvalid until %s\n", localTime(status.CertificatesExpire))
	}
	fmt.Fprintln(w, "\nNODE\tROLE\tADDRESS\tSTATE")
	for _, node := range status.Nodes {
		if node.Reason != "" {
			node.State += " (" + node.Reason + ")"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", node.Name, node.Role, node.IP, node.State)
	}
	writeWarnings(w, status.Warnings)
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}

func writeWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintf(w, "\nWarning: %s\n", warning)
	}
}

func newList(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, GroupID: groupInspect, Args: cobra.NoArgs,
		Short:   "Show every cluster on the host",
		Example: "  virtshift list\n  virtshift list --connect qemu+ssh://me@server/system",
		RunE: func(command *cobra.Command, _ []string) error {
			clusters, err := provision.List(command.Context(), a.options())
			if err != nil {
				return err
			}
			return a.print(struct {
				Clusters []provision.ClusterStatus `json:"clusters"`
			}{clusters}, func(w io.Writer) {
				fmt.Fprintln(w, "NAME\tSTATE\tSTAGE\tNODES\tSUBNET\tCREATED\tDIRECTORY")
				for _, c := range clusters {
					fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%s\t%s\t%s\n", c.Name, c.State, cmp.Or(c.Stage, "-"), len(c.Nodes), c.Subnet, humanize.Time(c.Created), c.Dir)
				}
			})
		},
	}
}
