package cluster

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// MaxYAMLBytes is the largest YAML file that is read, before and after its aliases are expanded.
const MaxYAMLBytes = 1 << 20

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
	// mappings lists those that were read, and asked the keys that were looked up in each.
	mappings []field
	asked    map[*yaml.Node][]string
}

type problem struct {
	line int
	text string
}

func readDocument(file File, anyCase bool) *document {
	d := &document{name: file.Name, anyCase: anyCase, failed: map[string]bool{}, asked: map[*yaml.Node][]string{}}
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

// decode returns the file's only YAML document, or nil.
func (d *document) decode(lines []string) *yaml.Node {
	var root *yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(strings.Join(lines, "\n")))
	for {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			d.reportSyntax(err, lines)
			return nil
		case len(next.Content) == 0 || isNull(next.Content[0]):
		case root != nil:
			d.report(next.Line, "", "a second YAML document starts here; remove the --- line, or keep one of the two")
			return nil
		default:
			root = next.Content[0]
		}
	}
}

var (
	syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	// The one parser error that quotes the file, which may be a secret's first word.
	anchorName = regexp.MustCompile(`anchor '.*'`)
)

func (d *document) reportSyntax(err error, lines []string) {
	match := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	line = min(max(line, 1), len(lines))
	remedy := "check the indentation and quotes on this line and the next"
	// The parser names the line where the construct began, which is often the one before.
	for i := max(line-2, 0); i < min(line+1, len(lines)); i++ {
		switch {
		case strings.HasPrefix(strings.TrimLeft(lines[i], " "), "\t"):
			d.report(i+1, "", "is indented with a tab, which YAML forbids; use spaces")
			return
		case strings.Contains(lines[i], "pullSecret") || secretShape.MatchString(lines[i]):
			remedy = "put the whole pullSecret between single quotes, and " + remedy
		}
	}
	d.report(line, "", fmt.Sprintf("is not valid YAML (%s); %s", anchorName.ReplaceAllString(match[2], "anchor"), remedy))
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
	switch len(lines) {
	case 0:
		return nil
	case 1:
		return Invalidf("%s", lines[0])
	default:
		return Invalidf("%d problems in the configuration:\n  %s", len(lines), strings.Join(lines, "\n  "))
	}
}
