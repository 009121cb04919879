//go:build integration && long

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
)

func TestFaultsBehindTheAPI(t *testing.T) {
	h := newHost(t, sandbox.Options{})
	dir := h.labDir("demo", 1, 1)
	h.writeFile(filepath.Join(dir, "manifests", "99-no-kubelet.yaml"), lab.WorkersNeverJoin)
	for _, event := range h.must("up", "--dir", dir, "--wait-for", "bootstrap", "-o", "json").events() {
		if isFinding(event) {
			t.Errorf("a healthy bootstrap reported %+v", event.Finding)
		}
	}

	t.Log("a worker that never joins")
	findings := h.run("wait", "--dir", dir, "--timeout", "45s", "-o", "json").expect(4).result().Findings
	expectCause(t, findings, "workers-missing", "worker-0")
	h.run("diagnose", "--dir", dir).expect(0, "not a fault yet: worker-0")

	t.Log("a kubeconfig from another run")
	other := h.labAssetsDir("demo", 1, 1)
	h.writeFile(filepath.Join(dir, "assets", "auth", "kubeconfig"), h.readFile(filepath.Join(other, "auth", "kubeconfig")))
	wait := h.start("wait", "--dir", dir, "-o", "json")
	h.expectFatal(wait, dir, "stale-assets", "unknown authority")
}

func TestAReadyClusterLosesItsAPIAndFillsItsDisk(t *testing.T) {
	h := newHost(t, sandbox.Options{})
	dir := h.labDir("demo", 1, 0)
	h.must("up", "--dir", dir)
	h.expectHealthy(dir)

	h.must("ssh", "master-0", "--dir", dir, "--", "sudo killall -STOP kube-apiserver")
	h.expectDiagnosis(dir, "api-unavailable", "master-0")

	// fallocate keeps what it has taken when it runs out of space. It writes no data, so the host's pool does not grow.
	h.run("ssh", "master-0", "--dir", dir, "--", "sudo fallocate -l 1000G /var/filler").expect(1, "No space left")
	h.expectDiagnosis(dir, "node-disk-full", "master-0")
}

// BenchmarkFindingLatency reports the longest time from a fault to its finding being printed.
func BenchmarkFindingLatency(b *testing.B) {
	for _, nodes := range []int{6, 60} {
		b.Run(fmt.Sprintf("%d-nodes", nodes), func(b *testing.B) {
			h := newHost(b, sandbox.Options{})
			dir := h.tinyDir("demo", 1, nodes-2)
			worst := map[string]time.Duration{}
			for b.Loop() {
				for _, fault := range []struct {
					id     string
					inject func()
				}{
					{"dns-record", func() { h.deleteSRVRecord("demo") }},
					{"node-crashed", func() { h.killQEMU("demo-master-0") }},
					{"ignition-invalid", func() { h.printOnConsole("worker-0", "Ignition failed: config is not valid") }},
				} {
					h.must("up", "--dir", dir, "--wait-for", "started")
					wait := h.waitForSSH(dir)
					fault.inject()
					injected := time.Now()
					wait.awaitEvent(isFinding)
					worst[fault.id] = max(worst[fault.id], time.Since(injected))
					expectCause(b, wait.wait().result().Findings, fault.id)
				}
				h.must("down", "demo", "--yes")
			}
			for id, latency := range worst {
				b.ReportMetric(latency.Seconds(), "s/"+id)
			}
		})
	}
}

// BenchmarkMonitorOf60Nodes measures a wait on nodes that never take a DHCP lease, which is when the monitor makes the most calls.
func BenchmarkMonitorOf60Nodes(b *testing.B) {
	h := newHost(b, sandbox.Options{})
	dir := h.tinyDir("demo", 1, 58)
	h.must("up", "--dir", dir, "--wait-for", "started")
	process, err := procfs.NewProc(h.waitForSSH(dir).Pid)
	h.check(err)
	const span = 30 * time.Second
	for b.Loop() {
		before, err := process.Stat()
		h.check(err)
		time.Sleep(span)
		after, err := process.Stat()
		h.check(err)
		b.ReportMetric(100*(after.CPUTime()-before.CPUTime())/span.Seconds(), "%-of-a-core")
		b.ReportMetric(float64(after.ResidentMemory())/(1<<20), "MiB")
	}
}

func TestBlockedDHCP(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.plainDir("demo", 1, 0)
	h.Sh(t, blockDHCP)
	up := h.start("up", "--dir", dir, "--wait-for", "ssh", "--skip", "firewall", "-o", "json")
	h.expectFatal(up, dir, "no-dhcp-lease", "gets none")

	t.Log("the leases of the last boot are still listed")
	h.Sh(t, unblockDHCP)
	h.must("up", "--dir", dir, "--wait-for", "ssh")
	h.must("stop", "demo", "--timeout", "0")
	h.Sh(t, blockDHCP)
	h.expectFatal(h.start("start", "demo", "--timeout", "5m", "-o", "json"), dir, "no-dhcp-lease", "gets none")
}

func TestFaultsOfOneHaltedCluster(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("demo", 1, 3)
	mend := func() {
		t.Helper()
		h.must("up", "--dir", dir, "--wait-for", "started")
		h.expectHealthy(dir)
	}
	mend()
	h.eventually("the firmware to finish", func() bool {
		return strings.Count(h.Sh(t, "cat /var/log/libvirt/qemu/*.console.log"), "Booting from Hard Disk") == 5
	})

	t.Log("a first boot with no Ignition")
	h.printOnConsole("worker-2", "worker-2 login: ")
	h.expectFatal(h.start("wait", "--dir", dir, "--for", "ssh", "-o", "json"), dir, "ignition-missing", "worker-2")
	h.must("scale", "--dir", dir, "--workers", "2")

	t.Log("a killed QEMU, after a scale down and a restart of libvirt, which are no faults")
	wait := h.waitForSSH(dir)
	h.must("scale", "--dir", dir, "--workers", "1")
	h.RestartLibvirtd(t)
	h.killQEMU("demo-master-0")
	h.expectFatal(wait, dir, "node-crashed", "boot: master-0")
	mend()

	t.Log("deleted SRV records")
	wait = h.waitForSSH(dir)
	h.deleteSRVRecord("demo")
	h.expectFatal(wait, dir, "dns-record", "_etcd-server-ssl._tcp.demo.example.test")
	mend()

	t.Log("a panic, which a stop and a start leave behind")
	wait = h.waitForSSH(dir)
	h.printOnConsole("worker-0", "Fatal glibc error: CPU does not support x86-64-v2\r\nKernel panic - not syncing: Attempted to kill init!")
	h.expectFatal(wait, dir, "cpu-level", "worker-0")
	h.must("stop", "--dir", dir, "--timeout", "1ms")
	h.expectHealthy(dir)
	mend()

	t.Log("a timeout, which is never bare")
	findings := h.run("wait", "--dir", dir, "--for", "ssh", "--timeout", "15s", "-o", "json").expect(4).result().Findings
	expectCause(t, findings, "no-dhcp-lease", "may not have booted")
}

func TestBootstrapsJournalIsReadWithReadyAssetsAndNoKey(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{}).withEnv("OPENSHIFT_INSTALL_RELEASE_IMAGE_OVERRIDE=registry.peer.test/ocp/release:withdrawn")
	dir := h.labAssetsDir("demo", 1, 0)
	up := h.start("up", "--dir", dir, "--skip", "release-image", "-o", "json")
	expectCause(t, []cluster.Finding{*up.awaitEvent(isFinding).Finding}, "release-image", "release:withdrawn")
}
