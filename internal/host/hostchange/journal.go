package hostchange

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/host"
)

// journalPath is root's, because undoing runs the commands in it as root.
const journalPath = "/etc/virtshift/journal.json"

const journalVersion = 1

type journal struct {
	Version int      `json:"version"`
	Changes []Change `json:"changes"`
	// Dirs were made for the changes' files, outermost first.
	Dirs []string `json:"dirs,omitempty"`
}

// Recorded lists the journal's changes that match, oldest first. It needs no rights.
func Recorded(ctx context.Context, h host.Host, match func(Change) bool) ([]Change, error) {
	j, err := readJournal(ctx, h)
	return slices.DeleteFunc(j.Changes, func(c Change) bool { return !match(c) }), err
}

func readJournal(ctx context.Context, h host.Host) (journal, error) {
	data, err := h.ReadFile(ctx, journalPath)
	if errors.Is(err, fs.ErrNotExist) {
		return journal{Version: journalVersion}, nil
	}
	if err != nil {
		return journal{}, fmt.Errorf("reading the journal of fixes: %w", err)
	}
	var j journal
	err = json.Unmarshal(data, &j)
	switch {
	case j.Version > journalVersion:
		return journal{}, fault.Invalid("%s has format version %d and this virtshift knows %d", journalPath, j.Version, journalVersion).Remedy("use a newer virtshift")
	case err != nil || j.Version < 1:
		return journal{}, fault.Invalid("%s is not a journal of fixes", journalPath).Remedy("repair it or move it away")
	}
	for i, c := range j.Changes {
		// The first release turned forwarding off again whatever had come to rely on it.
		if c.Check == "forwarding" && c.Undo != nil && c.UndoIf == nil {
			j.Changes[i].UndoIf = NoBridges
		}
		// The second release deleted the host service's cache, and the certificates that clusters trust.
		if at := slices.IndexFunc(c.Undo, cleansService); at >= 0 {
			c.Undo[at] = KeepServiceData
		}
	}
	return j, nil
}

func cleansService(c Command) bool {
	return slices.Equal(c, Command{"systemctl", "clean", "--what=all", "virtshift.service"})
}

// KeepServiceData gives the host service's files to root, so that no later account gets them with the service's user id.
// systemd gives them back when the unit next starts.
var KeepServiceData = Command{
	"sh", "-c", `for dir in /var/cache/virtshift /var/lib/virtshift-service; do [ ! -d $dir ] || chown -R 0:0 $dir; done`,
}

// NoBridges succeeds on a host where no virtual network, and no Docker, needs forwarding.
var NoBridges = Command{"sh", "-c", "! ls -d /sys/class/net/*/bridge"}

// editor holds the journal, and the lock on it, while changes are made.
type editor struct {
	root
	journal
}

func edit(ctx context.Context, h host.Host, mayPrompt bool, work func(*editor) error) error {
	held, err := host.Lock(ctx, h, "host.journal")
	if err != nil {
		return err
	}
	defer held.Release()
	var e editor
	if e.journal, err = readJournal(ctx, h); err != nil {
		return err
	}
	if e.root, err = becomeRoot(ctx, h, mayPrompt); err != nil {
		return err
	}
	return work(&e)
}

// save removes a journal that has nothing left to tell.
func (e *editor) save(ctx context.Context) error {
	if len(e.Changes) == 0 {
		if err := e.run(ctx, Command{"rm", "-f", journalPath, draftOf(journalPath)}); err != nil {
			return err
		}
		e.removeIfEmpty(ctx, path.Dir(journalPath))
		return nil
	}
	data, err := json.MarshalIndent(e.journal, "", "  ")
	if err != nil {
		return err
	}
	if err := e.makeParents(ctx, journalPath); err != nil {
		return err
	}
	return e.write(ctx, journalPath, string(data)+"\n", 0o644)
}

// forget drops a change that was taken back, and the directories that this leaves empty.
func (e *editor) forget(ctx context.Context, c Change) error {
	e.Changes = slices.DeleteFunc(e.Changes, c.sameTarget)
	for i, dir := range slices.Backward(slices.Clone(e.Dirs)) {
		if e.removeIfEmpty(ctx, dir) {
			e.Dirs = slices.Delete(e.Dirs, i, i+1)
		}
	}
	return e.save(ctx)
}

func (e *editor) removeIfEmpty(ctx context.Context, dir string) bool {
	return e.run(ctx, Command{"rmdir", dir}) == nil
}
