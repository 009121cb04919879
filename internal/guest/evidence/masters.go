package evidence

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/guest/diagnose"
	"github.com/virtshift/virtshift/internal/guest/nodessh"
)

const (
	masterJournal = wholeJournal +
		" -u machine-config-daemon-pull -u machine-config-daemon-firstboot -u nodeip-configuration -u ovs-configuration"
	// The kubelet keeps repeating any error that still holds, so its last minute is enough.
	kubeletJournal = "sudo journalctl -b --no-pager -o short --since=-60s -u kubelet"
	failedUnits    = "systemctl list-units --failed --plain --no-legend"
	// freeBlocks prints the number and the size of the free blocks in /var, where etcd, the containers and the logs are.
	freeBlocks = "stat -f -c '%f %S' /var"
	// fullBelowBytes allows for the blocks that a full file system keeps for itself.
	fullBelowBytes = 32 << 20
)

// A master collects the evidence from one master's journal, units and containers.
type master struct {
	*collector
	node                             cluster.Node
	journal, kubelet, units, crashes *diagnose.Log

	mu sync.Mutex
	// loops holds the current crash loops, by container name.
	loops map[string]crashLoop
}

func (c *collector) newMaster(node cluster.Node) *master {
	log := func() *diagnose.Log { return c.analyzer.Log(diagnose.LogOptions{Node: node.Name, Running: true}) }
	return &master{collector: c, node: node, journal: log(), kubelet: log(), units: log(), crashes: log(), loops: map[string]crashLoop{}}
}

// follow reads the master until ctx ends, logging in again after a reboot.
func (m *master) follow(ctx context.Context) {
	var notBefore time.Time
	_ = poll.Until(ctx, probeInterval, func() (bool, error) {
		m.crashes.Report(m.crashLoops()...)
		isThisNode := func(node cluster.Node) bool { return node.Name == m.node.Name }
		if time.Now().Before(notBefore) || !slices.ContainsFunc(m.reachable(), isThisNode) {
			return false, nil
		}
		err := m.stream(ctx)
		if isRefusal(err) {
			notBefore = time.Now().Add(refusedPause)
		}
		return false, nil
	})
}

// stream logs in and follows the master's journals and failed units. It returns when any of its commands ends.
func (m *master) stream(ctx context.Context) error {
	client, err := nodessh.Dial(ctx, m.dialer(), m.node, m.SSHKey)
	if err != nil {
		return err
	}
	// Withdraw the old evidence. Its lines are about to be read again, or are of an earlier boot.
	m.journal.Report()
	m.kubelet.Report()
	m.units.Report()
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { _ = client.Close() })
	lines, kubelet := io.Pipe()
	var readers sync.WaitGroup
	readers.Go(func() { cancel(nodessh.Run(ctx, client, masterJournal+" -f", nil, m.journal, io.Discard)) })
	readers.Go(func() {
		cancel(nodessh.Run(ctx, client, kubeletJournal+" -f", nil, kubelet, io.Discard))
		_ = kubelet.Close()
	})
	readers.Go(func() {
		scanner := bufio.NewScanner(lines)
		scanner.Buffer(nil, maxOutput)
		for scanner.Scan() {
			m.readKubelet(ctx, client, scanner.Text())
		}
		cancel(errors.Join(scanner.Err(), lines.Close()))
	})
	lastRead := time.Now()
	_ = poll.Until(ctx, tick, func() (bool, error) {
		m.crashes.Report(m.crashLoops()...)
		if time.Since(lastRead) < recordsInterval {
			return false, nil
		}
		// A node that reboots does not close its connections, so this command also detects a reboot: it fails or times out, which ends the
		// login.
		listing := output(ctx, client, failedUnits)
		if ctx.Err() == nil {
			m.units.Report(diagnose.FailedUnits(m.node.Name, listing)...)
		}
		lastRead = time.Now()
		return false, nil
	})
	readers.Wait()
	return context.Cause(ctx)
}

// readKubelet looks for a crash loop in a line of the kubelet's journal. It passes the line to the analyzer only
// if the kubelet itself has failed, because the kubelet logs errors all through a healthy install.
func (m *master) readKubelet(ctx context.Context, client *ssh.Client, line string) {
	if strings.Contains(line, " systemd[1]: ") || strings.Contains(line, `"command failed"`) {
		_, _ = io.WriteString(m.kubelet, strings.TrimSpace(line)+"\n")
	}
	if loop, found := parseBackOff(line); found {
		m.noteCrashLoop(ctx, client, loop)
	}
}
