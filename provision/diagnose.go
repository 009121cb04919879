package provision

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/converge"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/guest/evidence"
	"github.com/virtshift/virtshift/internal/handle"
	"github.com/virtshift/virtshift/internal/libvirt/record"
)

// DeliberateFault is the id of the finding that names the faults which are on. It is a note, and never a cause.
const DeliberateFault = diagnose.DeliberateFault

// Diagnose inspects a cluster once, changes nothing, and returns its findings with causes first. If it finds a cause, the error matches
// cluster.ErrNotReady.
func Diagnose(ctx context.Context, options Options) ([]cluster.Finding, error) {
	c, err := handle.OpenReader(ctx, options.ref())
	if err != nil {
		if findings := diagnose.Explain(diagnose.Options{}, err); len(findings) > 0 && !errors.Is(err, cluster.ErrInvalid) &&
			ctx.Err() == nil {
			return findings, errIfCause(findings)
		}
		return nil, err
	}
	defer c.Close()
	collected, err := evidence.Collect(ctx, c.Sources(c.State().Stage, c.Redactor(options.Events)), options.Events)
	if err != nil {
		return nil, err
	}
	warnings, _ := converge.InspectService(ctx, c.Host, c.State(), c.Files)
	for _, warning := range append(converge.UnfinishedWork(c.State()), warnings...) {
		options.Events.Progressf(cluster.StepWarning, "diagnose", "", "%s", warning)
	}
	if off := c.State().NodesThatAre(record.Impairment.Off); len(off) > 0 {
		options.Events.Progressf(cluster.StepNote, "diagnose", "", "the operators are not judged while `virtshift node stop` keeps %s off",
			record.NodeNames(off))
	}
	findings := collected.Findings()
	return findings, errIfCause(findings)
}

// Bundle is an archive for a bug report.
type Bundle struct {
	Path string `json:"path"`
	// Findings lists the faults and notes that were found in the gathered evidence.
	Findings []cluster.Finding `json:"findings"`
}

// UserNamespaces stands for every namespace that is not part of the cluster itself, in the list of namespaces given to Gather.
const UserNamespaces = evidence.UserNamespaces

// Gather writes what can be learned of a cluster, without its secrets, to a new
// file that DiagnoseLogs reads back. If path is empty or a directory, the file
// is named for the cluster and the time. Missing directories are made.
// The bundle also gets the logs, pods, events and custom resources of the given namespaces.
func Gather(ctx context.Context, options Options, path string, namespaces ...string) (Bundle, error) {
	for _, namespace := range namespaces {
		if namespace != UserNamespaces && len(validation.IsDNS1123Label(namespace)) > 0 {
			return Bundle{}, fault.Invalid("%q is not the name of a namespace", namespace).
				Remedy("use a name that `oc get namespaces` shows, or '*' for all of your own namespaces")
		}
	}
	return gather(ctx, options, path, false, namespaces...)
}

// gather implements Gather. started says that the caller has just started every node, so a node that is off counts as a fault and not as
// still starting.
func gather(ctx context.Context, options Options, path string, started bool, namespaces ...string) (Bundle, error) {
	return withCluster(ctx, options, func(c *handle.Cluster) (Bundle, error) {
		// A bundle is meant to be shared, so refuse to write one unless the cluster's secrets are known and can be removed.
		redactor, err := c.StrictRedactor()
		if err != nil {
			return Bundle{}, err
		}
		name := "virtshift-" + c.State().Instance() + "-" + time.Now().Format("20060102-150405")
		if info, err := os.Stat(path); path == "" || strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
			path = filepath.Join(path, name+".tar.gz")
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return Bundle{}, fault.Invalid("%w", err).Remedy("give another path for the bundle")
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			return Bundle{}, fault.Invalid("%s exists already", path).Remedy("remove it, or give another path for the bundle")
		}
		if err != nil {
			return Bundle{}, fault.Invalid("%w", err).Remedy("give another path for the bundle")
		}
		sources := c.Sources(c.State().Stage, redactor)
		sources.Started = started
		collected, err := evidence.Collect(ctx, sources, options.Events)
		if err != nil {
			return Bundle{}, errors.Join(err, file.Close(), os.Remove(path))
		}
		if err := errors.Join(collected.WriteBundle(ctx, file, name, namespaces...), file.Close()); err != nil {
			return Bundle{}, errors.Join(err, os.Remove(path))
		}
		path, err = filepath.Abs(path)
		return Bundle{Path: path, Findings: collected.Findings()}, err
	})
}

// gatherAfterFailure writes a bundle after Up or a job has failed, and returns the bundle's path. If the bundle cannot be written,
// gatherAfterFailure only warns, so that the original failure is not hidden.
func gatherAfterFailure(ctx context.Context, options Options, path string, failure error) string {
	bundle, err := gather(ctx, options, path, errors.Is(failure, cluster.ErrNotReady))
	switch {
	case err == nil:
		options.Events.Progressf(cluster.StepNote, "gather", "", "the bundle is %s", bundle.Path)
	case !errors.Is(err, ErrNoCluster):
		options.Events.Progressf(cluster.StepWarning, "gather", "", "no bundle was written: %v", err)
	}
	return bundle.Path
}
