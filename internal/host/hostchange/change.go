// Package hostchange makes small changes to a host as root, and keeps a journal
// from which each can be taken back.
package hostchange

import (
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/internal/base/shell"
)

// Change is one step that is made, and taken back, as a whole.
type Change struct {
	// Check is the id of the preflight check that the change mends.
	Check string `json:"check"`
	// Cluster is empty when the change serves every cluster on the host.
	Cluster string `json:"cluster,omitempty"`
	// File is written before Do runs, and removed before Undo runs.
	File *File     `json:"file,omitempty"`
	Do   []Command `json:"do,omitempty"`
	Undo []Command `json:"undo,omitempty"`
	// Input is a file on this machine, which the first of Do reads from standard input. The later changes
	// of the same check build on that file, and are not made if this change fails.
	Input string `json:"input,omitempty"`
	// UndoIf, when set, fails once there is nothing left for Undo to take back.
	UndoIf Command `json:"undoIf,omitempty"`
	// Rules marks the nftables rules that Do inserts.
	Rules *Rules `json:"rules,omitempty"`
	// BootID is the kernel's, for a change that ends when the host is shut down.
	BootID string `json:"bootID,omitempty"`
	// Subnet is the machine network that a setup of host DNS leads to.
	Subnet netip.Prefix `json:"subnet,omitzero"`

	// reversed makes Apply take the change back.
	reversed bool
}

// Reversed is the change that takes a recorded one back.
func (c Change) Reversed() Change {
	c.reversed = true
	return c
}

// InEffect reports whether the change is among some recorded ones, and has not been lost in a reboot.
func (c Change) InEffect(recorded []Change) bool {
	return slices.ContainsFunc(recorded, func(r Change) bool { return r.Describe() == c.Describe() && r.BootID == c.BootID })
}

// File is a drop-in file of our own, or a block at the end of a shared one.
type File struct {
	Path    string      `json:"path"`
	Content string      `json:"content"`
	Mode    fs.FileMode `json:"mode,omitempty"`
	// Block says that Content is appended. Its first and last lines mark it.
	Block bool `json:"block,omitempty"`
	// AddedNewline says that the shared file did not end in one.
	AddedNewline bool `json:"addedNewline,omitempty"`
}

// Rules are the nftables rules of one chain that carry a comment. nft deletes
// only by handle, and handles change when a ruleset is reloaded.
type Rules struct {
	Family  string `json:"family"`
	Table   string `json:"table"`
	Chain   string `json:"chain"`
	Comment string `json:"comment"`
}

// Command is a program and its arguments.
type Command []string

// String writes the command as one would type it.
func (c Command) String() string { return shell.Quote(c...) }

// Sudo writes commands as one line for an ordinary user's shell.
func Sudo(commands ...Command) string {
	lines := make([]string, len(commands))
	for i, command := range commands {
		lines[i] = "sudo " + command.String()
	}
	return strings.Join(lines, " && ")
}

// Describe says what making the change does, in full.
func (c Change) Describe() string {
	if c.reversed {
		return c.DescribeUndo()
	}
	var lines []string
	if c.File != nil {
		verb := "write"
		if c.File.Block {
			verb = "append to"
		}
		lines = append(lines, fmt.Sprintf("%s %s:", verb, c.File.Path))
		for line := range strings.Lines(c.File.Content) {
			lines = append(lines, "    "+strings.TrimSuffix(line, "\n"))
		}
	}
	for i, command := range c.Do {
		line := "run " + command.String()
		if i == 0 && c.Input != "" {
			line += " <" + shell.Quote(c.Input)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// DescribeUndo says what taking the change back does.
func (c Change) DescribeUndo() string {
	var lines []string
	switch {
	case c.File != nil && c.File.Block:
		lines = append(lines, "remove the marked block from "+c.File.Path)
	case c.File != nil:
		lines = append(lines, "remove "+c.File.Path)
	case c.Rules != nil:
		lines = append(lines, fmt.Sprintf("delete the nftables rules marked %q from %s %s %s", c.Rules.Comment, c.Rules.Family, c.Rules.Table, c.Rules.Chain))
	}
	for _, command := range c.Undo {
		lines = append(lines, "run "+command.String())
	}
	return strings.Join(lines, "\n")
}

// RemoveByHand is the shell line that takes back a change with a File.
func (c Change) RemoveByHand() string {
	commands := []Command{{"rm", "-f", c.File.Path}}
	if c.File.Block {
		begin, end := c.File.markers()
		commands = []Command{{"sed", "-i", fmt.Sprintf("/^%s$/,/^%s$/d", begin, end), c.File.Path}}
	}
	if c.UndoIf == nil {
		commands = append(commands, c.Undo...)
	}
	return Sudo(commands...)
}

// sameTarget reports whether two changes cannot both be in place.
func (c Change) sameTarget(other Change) bool {
	switch {
	case c.File != nil && other.File != nil:
		return c.File.Path == other.File.Path && c.Cluster == other.Cluster
	case c.Rules != nil && other.Rules != nil:
		return *c.Rules == *other.Rules
	case c.Input != "" && other.Input != "":
		return c.DescribeUndo() == other.DescribeUndo() && slices.EqualFunc(c.Do, other.Do, slices.Equal)
	default:
		return c.Describe() == other.Describe()
	}
}

// IsIn reports whether content has this file or block in some version, going by its first line.
func (f *File) IsIn(content string) bool {
	begin, _ := f.markers()
	return strings.Contains(content, begin+"\n")
}

func (f *File) markers() (begin, end string) {
	lines := strings.Split(strings.TrimSpace(f.Content), "\n")
	return lines[0], lines[len(lines)-1]
}
