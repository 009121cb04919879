//go:build integration

package e2e

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/internal/base/shell"
)

func (h *testHost) number(script string) float64 {
	h.t.Helper()
	number, err := strconv.ParseFloat(h.Sh(h.t, script), 64)
	h.check(err)
	return number
}

// BenchmarkFullPageCaches saves and restores two nodes of 2 GiB whose memory is full of file data, with virsh and with virtshift.
func BenchmarkFullPageCaches(b *testing.B) {
	c := upWithFullPageCaches(newBenchHost(b), 2048)
	h, saves, times := c.testHost, sandbox.TempDir(b), stopwatch{}
	both := func(command string) {
		h.Sh(b, "for node in bootstrap master-0; do "+command+" & pids=\"$pids $!\"; done; for pid in $pids; do wait $pid; done")
	}
	for range 5 {
		times.time("virsh-save", func() { both("virsh save demo-$node " + saves + "/$node") })
		h.Must(b, "sync")
		times.time("virsh-restore", func() { both("virsh restore " + saves + "/$node") })
		times.time("virsh-login", func() { c.on(masterIP, "true") })
	}
	theirs := h.number("cat " + saves + "/* | wc -c")
	times.time("save", func() { h.must("snapshot", "save", "demo", "full") })
	h.Must(b, "sync")
	for range 5 {
		h.must("stop", "demo", "--timeout", "0") // virsh, too, starts with the nodes off.
		// virsh returns once the nodes run. virtshift goes on to log in, set their clocks and wait.
		began, running := time.Now(), time.Time{}
		for _, event := range h.must("snapshot", "restore", "demo", "full", "--yes", "-o", "json").events() {
			if event.Step == "domain" && event.State == cluster.StepDone {
				running = event.Time
			}
		}
		times["running"], times["restore"] = append(times["running"], running.Sub(began)), append(times["restore"], time.Since(began))
	}
	ours := c.savedMemoryBytes()
	times.report(b, [2]string{"virsh-restore", "running"}, [2]string{"virsh-restore", "restore"})
	b.ReportMetric(theirs/(1<<20), "virsh-MiB")
	b.ReportMetric(ours/(1<<20), "memory-MiB")
	b.ReportMetric(ours/theirs, "memory/virsh")
}

// BenchmarkExport exports a cluster that has ten copies of the lab's disk on an extra disk. qemu-img cannot write to a
// pipe, so the baseline goes through a file in memory. The baseline compresses on every core.
func BenchmarkExport(b *testing.B) {
	h := newBenchHost(b)
	dir, out := h.plainDir("demo", 1, 0), sandbox.TempDir(b)
	h.addSettings(dir, "nodes: {master-0: {disks: [20GiB]}}\n")
	h.must(upArgs(dir)...)
	h.must("stop", "demo", "--timeout", "0")
	disk, err := lab.Image()
	h.check(err)
	h.Must(b, "qemu-img", "convert", "-O", "raw", disk.Path, out+"/lab.raw")
	for i := range 10 {
		h.Sh(b, fmt.Sprintf(
			"qemu-img convert -n %s/lab.raw --target-is-zero --target-image-opts "+
				"driver=raw,offset=%d,file.driver=qcow2,file.file.filename=$(echo /var/lib/libvirt/images/demo-*/master-0-disk1.qcow2)",
			out, i<<31))
	}
	program, err := binary()
	h.check(err)
	times, peakKiB := stopwatch{}, 0.0
	for range 3 {
		h.Sh(b, "rm -f "+out+"/*; sync")
		times.time("baseline", func() {
			h.Sh(b, "mkdir -p /run/flat; mountpoint -q /run/flat || mount -t tmpfs tmpfs /run/flat; "+
				"for disk in /var/lib/libvirt/images/demo-*/*.qcow2; do qemu-img convert -O qcow2 $disk /run/flat/disk; "+
				"zstd -q -T0 --rm -c /run/flat/disk; done >"+out+"/baseline; rm -f /run/flat/disk; sync")
		})
		times.time("export", func() {
			export := shell.Quote(program, "export", "demo", out+"/export", "--with-pull-secret")
			peakKiB = max(peakKiB,
				h.number(shell.Quote("/usr/bin/time", "-o", out+"/peak", "-f", "%M")+" "+export+" >&2; cat "+out+"/peak"))
		})
	}
	times.report(b, [2]string{"export", "baseline"})
	b.ReportMetric(peakKiB/1024, "peak-MiB")
	b.ReportMetric(h.number("du -cm /var/lib/libvirt/images/demo-* | tail -1 | cut -f1"), "data-MiB")
	b.ReportMetric(h.number("du -m "+out+"/export | cut -f1"), "export-MiB")
	b.ReportMetric(h.number("du -m "+out+"/baseline | cut -f1"), "baseline-MiB")
}
