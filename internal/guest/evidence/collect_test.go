package evidence

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/libvirt/hypervisor"
)

const (
	noBootableDisk = "Boot failed: not a bootable disk\nNo bootable device.\n"
	failedPull     = "Mar 03 10:00:00 bootstrap release-image-download.sh[7]: Error: initializing source " +
		"docker://r.test/ocp/release:4: reading manifest 4 in r.test/ocp/release: manifest unknown\n"
)

// firstCause returns the id and the evidence of the first cause, or "" if there is no cause.
func firstCause(findings []cluster.Finding) string {
	if len(findings) == 0 || findings[0].Severity != cluster.SeverityCause {
		return ""
	}
	return findings[0].ID + ": " + strings.Join(findings[0].Evidence, "\n")
}

func crashingAPIServer(r *rig) {
	r.outputs["master-0"] = map[string]string{
		"-u kubelet":     fmt.Sprintf(backOffLine, "20s", "kube-apiserver") + "\n",
		"/var/log/pods/": "starting\nError: unknown flag: --wrong\n",
	}
}

func TestCollectNamesTheFault(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*rig)
		// want is how the first cause starts, and evidence is a part of its evidence.
		want, evidence string
	}{
		"the host's disk is full": {func(r *rig) {
			r.status["master-0"] = hypervisor.Status{State: hypervisor.StatePaused, Reason: hypervisor.ReasonIOError}
		}, "host-disk-full", "has 1.0 MiB free"},
		"a node has shut down, and its console says why": {func(r *rig) {
			r.status["master-0"] = hypervisor.Status{State: hypervisor.StateStopped, Reason: hypervisor.ReasonShutDown}
			r.consoles["master-0"] = noBootableDisk
		}, "node-crashed", "master-0: No bootable device"},
		"DHCP does not answer": {func(r *rig) {
			r.sent["master-0"] = hypervisor.Traffic{Packets: 2, Bytes: 700}
		}, "no-dhcp-lease", "asks for a lease"},
		"a node sends only IPv6 packets": {func(r *rig) {
			r.sent["master-0"] = hypervisor.Traffic{Packets: 7, Bytes: 700}
		}, "no-dhcp-lease", "has not asked for a lease"},
		"DNS has lost a record": {func(r *rig) { r.lostRecord = "api-int.demo.example.test" }, "dns-record", "api-int.demo.example.test"},
		"DNS has lost a node":   {func(r *rig) { r.lostRecord = "master-0.demo.example.test" }, "dns-record", "master-0.demo.example.test"},
		"bootstrap cannot pull": {func(r *rig) {
			r.outputs["bootstrap"] = map[string]string{"-u release-image": strings.Repeat(failedPull, 5)}
		}, "release-image", "bootstrap: Mar 03"},
		"the API server crashes":           {crashingAPIServer, "unexplained-error", "kube-apiserver keeps failing: Error: unknown flag"},
		"a ready cluster has lost its API": {func(r *rig) { r.state.Reached = cluster.StageCluster }, "api-unavailable", "has no server"},
		"a ready cluster's API server crashes": {func(r *rig) {
			r.state.Reached = cluster.StageCluster
			crashingAPIServer(r)
		}, "unexplained-error", "unknown flag"},
		"a ready cluster's master has filled its disk": {func(r *rig) {
			r.state.Reached, r.outputs["master-0"] = cluster.StageCluster, map[string]string{"stat -f": "4096 4096\n"}
		}, "node-disk-full", "master-0 has 16 MiB free"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c.change(r)
			collected, err := Collect(t.Context(), r.sources(), nil)
			succeed(t, err)
			if got := firstCause(collected.Findings()); !strings.HasPrefix(got, c.want) || !strings.Contains(got, c.evidence) {
				t.Errorf("got %q, want %q with %q", got, c.want, c.evidence)
			}
		})
	}
}

func TestAStoppedClusterHasNoFault(t *testing.T) {
	r := newRig(t)
	for node := range r.status {
		r.status[node] = hypervisor.Status{State: hypervisor.StateStopped, Reason: hypervisor.ReasonShutDown}
		r.consoles[node] = noBootableDisk
	}
	collected, err := Collect(t.Context(), r.sources(), func(event cluster.Event) { t.Errorf("got the event %+v", event) })
	succeed(t, err)
	if findings := collected.Findings(); len(findings) > 0 {
		t.Errorf("got %+v", findings)
	}
}

func TestANodeThatAnExportHasStoppedHasNotCrashed(t *testing.T) {
	r := newRig(t)
	r.state.StoppedForExport = true
	r.status["master-0"] = hypervisor.Status{State: hypervisor.StateStopped, Reason: hypervisor.ReasonShutDown}
	collected, err := Collect(t.Context(), r.sources(), nil)
	succeed(t, err)
	if got := firstCause(collected.Findings()); strings.HasPrefix(got, "node-crashed") {
		t.Errorf("got %q", got)
	}
}

func TestAPausedNodeIsAWarning(t *testing.T) {
	r := newRig(t)
	r.status["master-0"] = hypervisor.Status{State: hypervisor.StatePaused, Reason: hypervisor.ReasonUser}
	var warnings []string
	_, err := Collect(t.Context(), r.sources(), func(event cluster.Event) { warnings = append(warnings, event.Message) })
	succeed(t, err)
	if !strings.Contains(fmt.Sprint(warnings), "has paused master-0; if no save or restore is running, `virtshift start demo`") {
		t.Errorf("got %q", warnings)
	}
}

func TestABundleGivesTheSameCauseAndHoldsNoSecret(t *testing.T) {
	r := newRig(t)
	r.consoles["master-0"] = "the password is " + rigSecret + "\n" + noBootableDisk
	r.outputs["bootstrap"] = map[string]string{"journalctl": "a journal with " + rigSecret + "\n"}
	collected, err := Collect(t.Context(), r.sources(), nil)
	succeed(t, err)
	var bundle bytes.Buffer
	succeed(t, collected.WriteBundle(t.Context(), &bundle, "top"))

	analyzer := diagnose.New(diagnose.Options{})
	succeed(t, analyzer.Read("", bytes.NewReader(bundle.Bytes())))
	live, _, _ := strings.Cut(firstCause(collected.Findings()), ":")
	if saved := firstCause(analyzer.Verdict().Findings); live == "" || !strings.HasPrefix(saved, live+": consoles/master-0.log") {
		t.Errorf("the cluster gave %q and its bundle %q", live, saved)
	}
	unzipped, err := gzip.NewReader(&bundle)
	succeed(t, err)
	content, err := io.ReadAll(unzipped)
	succeed(t, err)
	if bytes.Contains(content, []byte(rigSecret)) {
		t.Error("the bundle holds the secret")
	}
	for _, want := range []string{"top/journals/bootstrap.log", "a journal with", "top/state/network.xml", "top/state/plan.json"} {
		if !bytes.Contains(content, []byte(want)) {
			t.Errorf("the bundle lacks %q", want)
		}
	}
}

func TestAUsersFailingPodsAreOnlyNamed(t *testing.T) {
	var notes []string
	var pods []string
	for i := range maxWorkloadNotes + 2 {
		pods = append(pods, podThatCannotPull("mine", fmt.Sprint("p", i)))
	}
	l := &Collection{collector: newCollector(Sources{}, false), sink: func(event cluster.Event) {
		if event.State == cluster.StepNote {
			notes = append(notes, event.Message)
		}
	}}
	l.api.seen = parseObjects(t, `"pods": [`+strings.Join(slices.Insert(pods, 0, podThatCannotPull("openshift-dns", "p")), ",")+`]`)
	l.noteWorkloads()
	if len(notes) != maxWorkloadNotes+1 || !strings.Contains(notes[0], "mine/p0, container c: ErrImagePull") ||
		!strings.Contains(notes[maxWorkloadNotes], "2 more") {
		t.Errorf("got %q", notes)
	}
}
