// Package watch waits for the named conditions that lead to a ready cluster,
// and approves the certificate requests of its nodes.
package watch

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/redact"
)

// condition is one thing to wait for.
type condition struct {
	// name is the step of its events, and node their node.
	name, node string
	// hint says where to look when it stays unmet.
	hint string
	// observe says whether it holds, and what is seen either way.
	observe func() (met bool, seen string)
	// last has it observed only while all before it hold.
	last bool
}

// Unmet is a condition that did not hold when the wait ended.
type Unmet struct {
	Condition, Node string
	// Seen is the last observation, and Since when it was first made.
	Seen  string
	Since time.Time
	Hint  string
	// Cause is why the wait ended.
	Cause error
}

func (u *Unmet) Error() string {
	return fmt.Sprintf("%v while waiting for %s\n%s", u.Cause, u.Summary(), u.Hint)
}

// Summary says what is stuck, and since when.
func (u *Unmet) Summary() string {
	return fmt.Sprintf("%s; last seen, since %s: %s", strings.TrimSpace(u.Condition+" "+u.Node), u.Since.Format(time.TimeOnly), u.Seen)
}

func (u *Unmet) Unwrap() error { return u.Cause }

// await returns once all the conditions hold together. It looks when changed
// is signalled and at each pollInterval, and reports every change in what it sees.
// When ctx ends, the error is the first Unmet, so put causes before their effects.
func await(ctx context.Context, events cluster.Sink, changed <-chan struct{}, conditions ...condition) error {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	last := make([]Unmet, len(conditions))
	for {
		var first *Unmet
		for i, c := range conditions {
			if c.last && first != nil {
				continue
			}
			met, seen := c.look(events, last[i].Seen == "")
			// An observation that was cut short says only that.
			cutShort := !met && ctx.Err() != nil && last[i].Seen != ""
			if seen = redact.StripControl(seen); seen != last[i].Seen && !cutShort {
				last[i] = Unmet{Condition: c.name, Node: c.node, Seen: seen, Since: time.Now(), Hint: c.hint}
				state := cluster.StepWorking
				if met {
					state = cluster.StepDone
				}
				events.Progressf(state, c.name, c.node, "%s", seen)
			}
			if !met && first == nil {
				first = &last[i]
			}
		}
		if first == nil {
			return nil
		}
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
		}
		if first.Cause = context.Cause(ctx); first.Cause != nil {
			return first
		}
	}
}

// look observes the condition. A first look that is slow is announced, so that its time is neither silent nor left out of the timings.
func (c condition) look(events cluster.Sink, first bool) (met bool, seen string) {
	if !first {
		return c.observe()
	}
	const slow = 250 * time.Millisecond
	announced := make(chan struct{})
	timer := time.AfterFunc(slow, func() {
		defer close(announced)
		events.Progressf(cluster.StepWorking, c.name, c.node, "under way")
	})
	met, seen = c.observe()
	if !timer.Stop() {
		<-announced
	}
	return met, seen
}

// summarize keeps a list of complaints to one readable line.
func summarize(complaints []string) string {
	const shown = 4
	if len(complaints) > shown {
		return fmt.Sprintf("%s; and %d more", strings.Join(complaints[:shown], "; "), len(complaints)-shown)
	}
	return strings.Join(complaints, "; ")
}

// explain adds the first line of an object's own message, if it has one.
func explain(state, message string) string {
	const most = 200
	message, _, _ = strings.Cut(strings.TrimSpace(message), "\n")
	if message == "" {
		return state
	}
	return fmt.Sprintf("%s (%.*s)", state, most, redact.New().String(message))
}

// pollInterval keeps our next step within a second of a condition that nothing announces.
const pollInterval = 500 * time.Millisecond

// Until waits for a condition that its caller observes.
func Until(ctx context.Context, events cluster.Sink, name, hint string, observe func() (met bool, seen string)) error {
	return await(ctx, events, nil, condition{name: name, hint: hint, observe: observe})
}
