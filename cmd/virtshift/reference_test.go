package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

const referencePath = "../../docs/commands.md"

// allCommands lists the root and everything under it, as the help does.
func allCommands() []*cobra.Command {
	root := (&app{stdout: io.Discard, stderr: io.Discard}).newRoot()
	var walk func(*cobra.Command) []*cobra.Command
	walk = func(command *cobra.Command) []*cobra.Command {
		all := []*cobra.Command{command}
		for _, child := range command.Commands() {
			if child.IsAvailableCommand() {
				all = append(all, walk(child)...)
			}
		}
		return all
	}
	return walk(root)
}

func TestEveryCommandHasAnExampleOfItself(t *testing.T) {
	for _, command := range allCommands() {
		if !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("the help of `%s` has no example of it", command.CommandPath())
		}
	}
}

func TestCommandReferenceIsUpToDate(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Commands\n\n<!-- Made from the help by: go test ./cmd/virtshift -run CommandReference -update -->\n")
	for _, command := range allCommands() {
		command.DisableFlagsInUseLine = true
		fmt.Fprintf(&page, "\n## %s\n\n%s\n", command.UseLine(), strings.TrimSpace(cmp.Or(command.Long, command.Short+".")))
		if flags := command.NonInheritedFlags().FlagUsages(); flags != "" {
			fmt.Fprintf(&page, "\n```text\n%s```\n", flags)
		}
		fmt.Fprintf(&page, "\n```sh\n%s\n```\n", strings.TrimSpace(strings.ReplaceAll(command.Example, "\n  ", "\n")))
	}
	if *update {
		if err := os.WriteFile(referencePath, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(referencePath); err != nil || string(stored) != page.String() {
		t.Error("docs/commands.md is out of date; run: go test ./cmd/virtshift -run CommandReference -update")
	}
}
