package cluster

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxYAMLBytes is the largest YAML file that is read, before and after its aliases are expanded.
const MaxYAMLBytes = 1 << 20

// maxProblems keeps a file of the wrong kind from flooding the terminal.
const maxProblems = 100

// document is one YAML file being read, with the problems found in it so far.
type document struct {
	name string
	// anyCase matches keys as the installer does, in any letter case.
	anyCase bool
	// root has no aliases, merge keys or comments. It is nil when the file is absent or broken.
	root     *yaml.Node
	problems []problem
	// failed holds the paths that have a problem.
	failed map[string]bool
	// mappings lists the mappings that were read, in that order, and indexes has the index of each.
	mappings []field
	indexes  map[*yaml.Node]*index
}

// index finds the keys of one mapping at once, however many it has, and remembers which were looked up.
type index struct {
	// positions has the place of each folded key in the mapping's Content.
	positions map[string]int
	// asked has the folded keys that were looked up, and known the same keys as they were spelt, in that order.
	asked map[string]bool
	known []string
}

func (d *document) indexOf(mapping field) *index {
	if known, found := d.indexes[mapping.node]; found {
		return known
	}
	made := &index{positions: map[string]int{}, asked: map[string]bool{}}
	for i, key := range mapping.keys() {
		made.positions[d.fold(key.Value)] = 2 * i
	}
	d.mappings, d.indexes[mapping.node] = append(d.mappings, mapping), made
	return made
}

type problem struct {
	line int
	text string
}

func readDocument(file File, anyCase bool) *document {
	d := &document{name: file.Name, anyCase: anyCase, failed: map[string]bool{}, indexes: map[*yaml.Node]*index{}}
	if len(file.Data) > MaxYAMLBytes {
		d.report(1, "", "is larger than the limit of 1 MiB (1048576 bytes); check that it is the right file")
		return d
	}
	lines := cleanLines(file.Data)
	for i, line := range lines {
		if reason := unreadable(line); reason != "" {
			d.report(i+1, "", reason)
			return d
		}
	}
	if root := d.decode(lines); root != nil {
		expander := expander{document: d, budget: MaxYAMLBytes - len(file.Data)}
		d.root = expander.expand(root, 0, false)
	}
	return d
}

// report records a problem, unless the path or one above it has one already.
func (d *document) report(line int, path, text string) {
	if d.hasFailed(path) {
		return
	}
	d.failed[path] = true
	d.problems = append(d.problems, d.locate(line, path, text))
}

func (d *document) hasFailed(path string) bool {
	for !d.failed[path] && path != "" {
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
	return d.failed[path]
}

func (d *document) locate(line int, path, text string) problem {
	if path != "" {
		text = path + ": " + text
	}
	return problem{line, fmt.Sprintf("%s:%d: %s", d.name, line, text)}
}

// invalid joins the problems of each file, in the order of their lines, into one error.
func invalid(files ...[]problem) error {
	var lines []string
	for _, problems := range files {
		for _, p := range slices.SortedStableFunc(slices.Values(problems), func(a, b problem) int { return a.line - b.line }) {
			lines = append(lines, p.text)
		}
	}
	count := len(lines)
	if count > maxProblems {
		lines = append(lines[:maxProblems], fmt.Sprintf("and %d more", count-maxProblems))
	}
	switch count {
	case 0:
		return nil
	case 1:
		return Invalidf("%s", lines[0])
	default:
		return Invalidf("%d problems in the configuration:\n  %s", count, strings.Join(lines, "\n  "))
	}
}
