package provision

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/diagnose"
	"github.com/virtshift/virtshift/internal/evidence"
	"github.com/virtshift/virtshift/internal/redact"
)

// Diagnose looks once at a cluster, and changes nothing. Causes come first, and
// if there is one the error matches cluster.ErrNotReady.
func Diagnose(ctx context.Context, options Options) ([]cluster.Finding, error) {
	s, err := open(ctx, options, reading)
	if err != nil {
		if findings := diagnose.Explain(diagnose.Options{}, err); len(findings) > 0 && !errors.Is(err, cluster.ErrInvalid) && ctx.Err() == nil {
			return conclude(findings)
		}
		return nil, err
	}
	defer s.close()
	look, err := evidence.Collect(ctx, s.sources(s.rec.Stage), s.events)
	if err != nil {
		return nil, err
	}
	return conclude(look.Findings())
}

// DiagnoseLogs is Diagnose for saved logs and bundles, and needs no libvirt.
// The path "-" stands for stdin. A file that breaks off is read as far as it
// goes; that is a warning if it shows a cause, and otherwise an error.
func DiagnoseLogs(ctx context.Context, options Options, paths []string, stdin io.Reader) ([]cluster.Finding, error) {
	analyzer := diagnose.New(diagnose.Options{Redactor: redactorFor(options.dir())})
	var broken []error
	for _, path := range paths {
		label := ""
		if len(paths) > 1 && path != "-" {
			label = filepath.Base(path)
		}
		// Neither a pipe nor a large file heeds a context by itself.
		done := make(chan error, 1)
		go func() { done <- readLog(ctx, analyzer, label, path, stdin) }()
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case err := <-done:
			if errors.Is(err, cluster.ErrInvalid) {
				return nil, fmt.Errorf("%s: %w", path, err)
			} else if err != nil {
				broken = append(broken, cluster.Invalidf("%s is damaged or cut short: %w", path, err))
			}
		}
	}
	findings, err := conclude(analyzer.Verdict().Findings)
	if err == nil && len(broken) > 0 {
		return nil, errors.Join(broken...)
	}
	for _, damage := range broken {
		options.Events.Progressf(cluster.StepWarning, "diagnose", "", "%v", damage)
	}
	return findings, err
}

func readLog(ctx context.Context, analyzer *diagnose.Analyzer, label, path string, stdin io.Reader) error {
	if path == "-" {
		return analyzer.Read(label, stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return cluster.Invalidf("%w; name a log or a bundle, or - for standard input", errors.Unwrap(err))
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return cluster.Invalidf("this is a directory; name the logs in it, or use --dir for the cluster that came from it")
	}
	return analyzer.Read(label, file)
}

func conclude(findings []cluster.Finding) ([]cluster.Finding, error) {
	if len(findings) > 0 && findings[0].Severity == cluster.SeverityCause {
		return findings, notReady{fmt.Errorf("found a cause: %s", findings[0].ID)}
	}
	return findings, nil
}

// monitor gathers evidence during a wait for a stage.
func (s *session) monitor(ctx context.Context, stage cluster.Stage) *evidence.Monitor {
	return evidence.Watch(ctx, s.sources(stage), s.events)
}

// explain finds causes in an error from libvirt or QEMU.
func (s *session) explain(err error) []cluster.Finding {
	var options diagnose.Options
	if s.rec != nil {
		options = diagnose.Options{Cluster: s.rec.Plan.Name, Redactor: s.redactor()}
	}
	return diagnose.Explain(options, err)
}

func (s *session) sources(stage cluster.Stage) evidence.Sources {
	sources := evidence.Sources{
		Libvirt: s.libvirt, Host: s.host, Cluster: s.rec.Plan.Name, Stage: stage, Started: s.unlock != nil, Redactor: s.redactor(),
	}
	if s.assets != nil {
		sources.Kubeconfig, sources.SSHKey = s.assets.Kubeconfig, s.assets.SSHKey
	}
	return sources
}

func (s *session) redactor() *redact.Redactor { return redactorFor(s.rec.Dir) }

// redactorFor knows the secrets of a cluster directory, as far as it can be read.
func redactorFor(dir string) *redact.Redactor {
	p, err := inspectProject(dir, "")
	if err != nil {
		return redact.New()
	}
	secrets := []string{string(p.spec.PullSecret), string(p.spec.Proxy.HTTP), string(p.spec.Proxy.HTTPS)}
	if p.assets != nil {
		password, _ := os.ReadFile(filepath.Join(p.assets.Dir, "auth", "kubeadmin-password"))
		secrets = slices.Concat(secrets, []string{string(p.assets.PullSecret()), string(p.assets.SSHKey), string(password)})
	}
	return redact.New(secrets...)
}
