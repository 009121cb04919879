//go:build manual

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// make dist builds this in to write the man pages. The released binary does without it.
func init() { commands = append(commands, newManual) }

func newManual(*app) *cobra.Command {
	return &cobra.Command{
		Use: "manual DIRECTORY", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			command.Root().DisableAutoGenTag = true
			return doc.GenManTree(command.Root(), &doc.GenManHeader{Section: "1", Source: "virtshift", Manual: "virtshift manual"}, args[0])
		},
	}
}
