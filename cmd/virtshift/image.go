package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/provision"
)

func newImage(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use: "image", GroupID: groupOperate,
		Short:   "List and remove the base images that clusters share",
		Example: "  virtshift image list\n  virtshift image prune",
	}, newImageList(a), newImagePrune(a))
}

func newImageList(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Args: cobra.NoArgs,
		Short:   "Show the host's base images, and who uses each",
		Example: "  virtshift image list",
		RunE: func(command *cobra.Command, _ []string) error {
			images, err := provision.Images(command.Context(), a.options())
			if err != nil {
				return err
			}
			return a.print(struct {
				Images []provision.Image `json:"images"`
			}{images}, func(w io.Writer) {
				fmt.Fprintln(w, "SHA256\tSIZE\tUSED BY\tSOURCE")
				for _, image := range images {
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", shortDigest(image), size(image.Bytes), cmp.Or(strings.Join(image.UsedBy, ", "), "-"), cmp.Or(image.Source, "-"))
				}
			})
		},
	}
}

func newImagePrune(a *app) *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use: "prune", Args: cobra.NoArgs,
		Short:   "Remove the base images that nothing uses",
		Long:    "Removes the base images that no cluster, domain or volume uses, and what\ninterrupted downloads and uploads have left.",
		Example: "  virtshift image prune --yes",
		RunE: func(command *cobra.Command, _ []string) error {
			pruning, err := provision.PruneImages(command.Context(), a.options(), func(images int, bytes int64) error {
				return a.confirm(command.Context(), yes, fmt.Sprintf("Remove %s and any partial downloads, to free %s?", count(images, "unused image"), size(bytes)))
			})
			if err != nil {
				return err
			}
			return a.print(pruning, func(w io.Writer) {
				fmt.Fprintf(w, "Removed %s and freed %s.\n", count(len(pruning.Removed), "image"), size(pruning.FreedBytes))
				for _, image := range pruning.Kept {
					fmt.Fprintf(w, "Kept %s, in use by %s.\n", shortDigest(image), strings.Join(image.UsedBy, ", "))
				}
			})
		},
	}
	yesFlag(command, &yes)
	return command
}

func shortDigest(image provision.Image) string {
	return fmt.Sprintf("%.12s", cmp.Or(image.SHA256, "(incomplete)"))
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
