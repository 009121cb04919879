//go:build integration

package ui

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
)

// The terminal echoes a press of Enter, which moves the cursor behind the view's back.
func TestLinesThatOthersWriteLeaveNoStaleCopies(t *testing.T) {
	for name, linesBefore := range map[string]int{"at the top of the window": 0, "at the foot of the window": 60} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			now, p := time.Now(), &progress{}
			view := &liveView{out: &out, size: func() (int, int) { return 110, 40 }}
			out.WriteString(strings.Repeat("earlier output\n", linesBefore))
			for _, step := range []string{"preflight", "network", "image"} {
				p.apply(cluster.Event{Step: step, State: cluster.StepDone}, now)
			}
			view.draw(p, now)
			out.WriteString("\n\n")
			view.print("note: a note\n", now)
			view.draw(p, now)
			out.WriteString("typed ahead\n")
			p.apply(cluster.Event{Step: "api", State: cluster.StepDone}, now)
			view.finish(p, now)

			screen := showInTmux(t, out.String())
			for text, want := range map[string]int{"preflight": 1, "network": 1, "a note": 1, "earlier output": linesBefore} {
				if got := strings.Count(screen, text); got != want {
					t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, screen)
				}
			}
		})
	}
}

// showInTmux returns what a window of 110 by 40 shows after some output, history included.
func showInTmux(t *testing.T, output string) (screen string) {
	t.Helper()
	const end = "the end"
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "output"), []byte(output+end), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), time.Minute)
	defer cancel()
	tmux := func(args ...string) (string, error) {
		command := exec.CommandContext(ctx, "tmux", append([]string{"-f", os.DevNull, "-S", "socket"}, args...)...)
		command.Dir = dir
		text, err := command.CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("tmux %s: %w: %s", args[0], err, text)
		}
		return string(text), nil
	}
	if _, err := tmux("new-session", "-d", "-x", "110", "-y", "40", "cat output -"); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = tmux("kill-server") }()
	err := poll.Until(ctx, 20*time.Millisecond, func() (done bool, err error) {
		screen, err = tmux("capture-pane", "-p", "-S", "-")
		return strings.Contains(screen, end), err
	})
	if err != nil {
		t.Fatal(err)
	}
	return screen
}
