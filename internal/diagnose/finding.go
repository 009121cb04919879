package diagnose

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/redact"
)

const (
	maxEvidence = 8
	// maxExcerpt is the most bytes that one line of evidence shows.
	maxExcerpt    = 500
	maxLastErrors = 5
)

// An excerpt is a line as it was read: uncut, and with its secrets.
type excerpt struct {
	log  *Log
	text []byte
}

func (a *Analyzer) finding(r *rule, severity cluster.Severity, counted, supporting []*sighting) cluster.Finding {
	var subjects, nodes []string
	evidence := []string{}
	add := func(e excerpt, anchors []string) {
		if len(e.text) > 0 && len(evidence) < maxEvidence {
			evidence = appendNew(evidence, a.show(e, anchors))
		}
	}
	for _, s := range counted {
		for _, subject := range s.subjects {
			subjects = appendNew(subjects, a.clean(subject, nil))
		}
		nodes = appendNew(nodes, s.log.options.Node)
		if s.signal.fact == WorkerAbsent && a.cluster != "" {
			nodes = appendNew(nodes, s.subjects[0])
		}
	}
	for _, s := range slices.Concat(counted, supporting) {
		add(excerpt{s.log, s.first}, s.signal.line.anchors)
		add(excerpt{s.log, s.latest}, s.signal.line.anchors)
	}
	if r.id == stuck && severity == cluster.SeverityCause {
		for _, e := range a.lastErrors {
			add(e, nil)
		}
	}
	if len(subjects) == 0 {
		subjects = nodes
	}
	return cluster.Finding{ID: r.id, Severity: severity, Summary: r.summary + listOf(subjects), Evidence: evidence, Remedy: a.remedy(r, nodes)}
}

func appendNew(list []string, item string) []string {
	if item == "" || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func listOf(subjects []string) string {
	switch {
	case len(subjects) == 0:
		return ""
	case len(subjects) > maxSubjects:
		return fmt.Sprintf(": %s and %d more", strings.Join(subjects[:maxSubjects], ", "), len(subjects)-maxSubjects)
	default:
		return ": " + strings.Join(subjects, ", ")
	}
}

func (a *Analyzer) remedy(r *rule, nodes []string) string {
	flag, node := "", "NODE"
	if a.cluster != "" {
		flag = " --cluster " + a.cluster
	}
	if len(nodes) > 0 {
		node = nodes[0]
	}
	return strings.NewReplacer("{cluster}", flag, "{node}", node).Replace(r.remedy)
}

func (a *Analyzer) show(e excerpt, anchors []string) string {
	text := a.clean(string(e.text), anchors)
	if name := cmp.Or(e.log.options.Name, e.log.options.Node); name != "" {
		return a.clean(name, nil) + ": " + text
	}
	return text
}

// clean makes text fit to show, and keeps the part around the first anchor. It
// redacts before it cuts, since half a secret is no longer recognised.
func (a *Analyzer) clean(text string, anchors []string) string {
	text = strings.Join(strings.Fields(a.redactor.String(redact.StripControl(text))), " ")
	if len(text) <= maxExcerpt {
		return text
	}
	lower, start := string(appendLower(nil, []byte(text))), 0
	for _, anchor := range anchors {
		if at := strings.Index(lower, anchor); at >= 0 {
			start = max(0, min(at-maxExcerpt/2, len(text)-maxExcerpt))
			break
		}
	}
	cut := strings.ToValidUTF8(text[start:start+maxExcerpt], "")
	if start > 0 {
		cut = "…" + cut
	}
	if start+maxExcerpt < len(text) {
		cut += "…"
	}
	return cut
}

// rememberError keeps the last few live lines that sound like errors, for when no rule matches.
func (a *Analyzer) rememberError(l *line) {
	if !l.has("error") && !l.has("fail") && !l.has("fatal") || l.has("requires networking") ||
		slices.ContainsFunc(a.lastErrors, func(e excerpt) bool { return bytes.Equal(e.text, l.text) }) {
		return
	}
	a.lastErrors = append(a.lastErrors[max(0, len(a.lastErrors)+1-maxLastErrors):], excerpt{l.log, bytes.Clone(l.text)})
}
