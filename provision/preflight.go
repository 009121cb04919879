package provision

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/host/hostchange"
	"github.com/virtshift/virtshift/internal/service"
	"github.com/virtshift/virtshift/internal/workflow/hostcheck"
	"github.com/virtshift/virtshift/internal/workflow/project"
	"github.com/virtshift/virtshift/preflight"
)

// PreflightOptions choose the checks.
type PreflightOptions struct {
	// Only limits the report to these checks. Skip adds to skipChecks in virtshift.yaml.
	Only, Skip []string
	// External checks the DNS records and ports of a cluster that is provisioned by other means.
	External bool
}

// Preflight checks the host for the directory's cluster, or for a default one
// if there is no config. Faults are in the report; its Err method sums them up.
func Preflight(ctx context.Context, options Options, checks PreflightOptions) (preflight.Report, error) {
	p, err := project.Inspect(options.dir(), options.URI)
	if err != nil {
		return preflight.Report{}, err
	}
	return hostcheck.Run(ctx, p, preflight.Input{Only: checks.Only, Skip: checks.Skip, External: checks.External})
}

// settleTime is how long polkit or a restarted resolver may take to heed a change.
const settleTime = 5 * time.Second

// MendOptions adjust Fix and Undo.
type MendOptions struct {
	PreflightOptions
	// DryRun only lists the changes.
	DryRun bool
	// Confirm, if set, is asked before changes are made. Its error ends the call.
	Confirm func([]HostChange) error
}

// HostChange describes one change to the host.
type HostChange struct {
	Check       string `json:"check"`
	Description string `json:"description"`
}

// Mending is what Fix or Undo did, or in a dry run would do.
type Mending struct {
	// Report is the state of the host after Fix. It has no checks after Undo.
	preflight.Report
	Changes []HostChange `json:"changes"`
	// Notes say what is left for the user to do, such as a file that stays because someone has edited it.
	Notes []string `json:"notes"`
}

// FixOptions is the plainer name of MendOptions.
type FixOptions = MendOptions

// FixResult is the plainer name of Mending.
type FixResult = Mending

func newMending() Mending {
	return Mending{Report: preflight.Report{Checks: []preflight.Result{}}, Changes: []HostChange{}, Notes: []string{}}
}

// propose adds changes to the result, and reports whether to go on and make them.
func (m *Mending) propose(changes []hostchange.Change, describe func(hostchange.Change) string, mend MendOptions) (bool, error) {
	first := len(m.Changes)
	for _, c := range changes {
		m.Changes = append(m.Changes, HostChange{Check: c.Check, Description: describe(c)})
	}
	if len(changes) == 0 || mend.DryRun || mend.Confirm == nil {
		return len(changes) > 0 && !mend.DryRun, nil
	}
	err := mend.Confirm(m.Changes[first:])
	return err == nil, err
}

// Fix mends the faults that are safe to mend, recording each change in the host's journal, and checks again.
func Fix(ctx context.Context, options Options, mend MendOptions) (Mending, error) {
	m := newMending()
	var tried []string
	var applyErr error
	// One fix can uncover another fault: polkit has no say until the daemon runs.
	for {
		report, err := Preflight(ctx, options, mend.PreflightOptions)
		if err != nil {
			return m, errors.Join(applyErr, err)
		}
		m.Report = report
		changes := slices.DeleteFunc(report.Changes(), func(c hostchange.Change) bool { return slices.Contains(tried, c.Check) })
		if proceed, err := m.propose(changes, hostchange.Change.Describe, mend); !proceed {
			return m, errors.Join(applyErr, err)
		}
		for _, c := range changes {
			tried = append(tried, c.Check)
		}
		applyErr = errors.Join(applyErr, onHost(ctx, options, func(h host.Host) error {
			notes, err := hostchange.Apply(ctx, h, changes)
			m.Notes = append(m.Notes, notes...)
			return err
		}))
		if applyErr == nil && len(m.Notes) == 0 {
			awaitMended(ctx, options, tried)
		}
		if slices.ContainsFunc(changes, isForService) {
			briefService(ctx, options)
		}
	}
}

// awaitMended gives up quietly, since the next full report tells how things stand.
func awaitMended(ctx context.Context, options Options, ids []string) {
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	_ = poll.Until(ctx, 100*time.Millisecond, func() (bool, error) {
		report, err := Preflight(ctx, options, PreflightOptions{Only: ids})
		return len(report.Changes()) == 0, err
	})
}

// Undo takes back what Fix changed for the whole host and for the cluster that
// the options mean. If they mean none, it does so for every cluster.
func Undo(ctx context.Context, options Options, mend MendOptions) (Mending, error) {
	m := newMending()
	if err := cluster.ValidateCheckIDs(slices.Concat(mend.Only, mend.Skip)); err != nil {
		return m, err
	}
	name := options.Cluster
	if name == "" {
		var err error
		if _, name, _, err = project.Identify(options.dir(), options.URI); err != nil && !errors.Is(err, project.ErrNotCluster) {
			return m, err
		}
	}
	match := func(c hostchange.Change) bool {
		return (name == "" || c.Cluster == "" || c.Cluster == name) &&
			(len(mend.Only) == 0 || slices.Contains(mend.Only, c.Check)) && !slices.Contains(mend.Skip, c.Check)
	}
	err := onHost(ctx, options, func(h host.Host) error {
		changes, err := hostchange.Recorded(ctx, h, match)
		if err != nil {
			return err
		}
		changes = m.spareService(ctx, options, h, changes)
		slices.Reverse(changes)
		if proceed, err := m.propose(changes, hostchange.Change.DescribeUndo, mend); !proceed {
			return err
		}
		notes, err := hostchange.Undo(ctx, h, func(c hostchange.Change) bool { return match(c) && c.InEffect(changes) }, true)
		m.Notes = append(m.Notes, notes...)
		if slices.ContainsFunc(changes, service.Enables) {
			m.Notes = append(m.Notes, serviceDataStays)
		}
		return err
	})
	return m, err
}

func onHost(ctx context.Context, options Options, work func(host.Host) error) error {
	uri, err := project.URI(options.dir(), options.URI)
	if err != nil {
		return err
	}
	h, err := host.Open(ctx, uri)
	if err != nil {
		return err
	}
	defer h.Close()
	return work(h)
}
