package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/virtshift/virtshift/fixtures/artifact"
	"github.com/virtshift/virtshift/fixtures/lab"
	"github.com/virtshift/virtshift/fixtures/sandbox"
	"github.com/virtshift/virtshift/preflight"
)

// settings is all that a fix may touch. Counters and libvirt's own objects change by themselves.
func (h *testHost) settings() string {
	h.t.Helper()
	return h.Sh(h.t, `cd /etc
find . \( -path ./libvirt/qemu -o -path ./libvirt/storage \) -prune -o -printf '%p %m %u\n' -type f -exec sha256sum {} + | sort
nft --stateless list ruleset; cat /proc/sys/net/ipv4/ip_forward`)
}

func (h *testHost) expectSettings(want string) {
	h.t.Helper()
	if diff := cmp.Diff(want, h.settings()); diff != "" {
		h.t.Fatalf("the host's settings differ (-want +got):\n%s", diff)
	}
}

// fixAndUndo takes a check from its fault to pass and back, and calls whileFixed in between.
func (h *testHost) fixAndUndo(dir, id string, fault preflight.Status, whileFixed func()) {
	h.t.Helper()
	before := h.settings()
	h.preflight(dir, "--only", id).gives(fault, id)
	h.preflight(dir, "--only", id, "--fix", "--dry-run").gives(fault, id)
	h.run("preflight", "--dir", dir, "--only", id, "--fix").expect(2, "--yes")
	h.expectSettings(before)

	h.preflight(dir, "--only", id, "--fix", "--yes").failsOnly().gives(preflight.Pass, id)
	whileFixed()
	fixed := h.settings()
	h.must("preflight", "--dir", dir, "--undo", "--dry-run")
	h.expectSettings(fixed)

	h.must("preflight", "--dir", dir, "--undo", "--yes")
	h.expectSettings(before)
}

// standInForSystemctl puts a script on the path, since the sandbox has no systemd.
func (h *testHost) standInForSystemctl(script string) {
	h.t.Helper()
	h.Sh(h.t, "mount -t tmpfs -o mode=755 tmpfs /usr/local/bin")
	h.writeFile(h.Path("/usr/local/bin/systemctl"), "#!/bin/sh\n"+script)
	h.Sh(h.t, "chmod 755 /usr/local/bin/systemctl")
}

func (h *testHost) addSudoer(name string, groups ...string) *testHost {
	h.t.Helper()
	h.AddUser(h.t, name, groups...)
	h.Sh(h.t, "echo '"+name+" ALL=(root) NOPASSWD: ALL' >/etc/sudoers.d/"+name)
	return h.as(name)
}

func TestFixPolkit(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{Polkit: true})
	h.AddUser(t, "stranger")
	ada := h.addSudoer("ada")
	dir := ada.tinyDir("demo", 1, 0)
	ada.fixAndUndo(dir, "polkit", preflight.Fail, func() {
		ada.must("list")
		h.as("stranger").preflight(dir, "--only", "polkit").failsOnly("polkit")
	})
	h.eventually("polkit to refuse again", func() bool { return ada.run("list").Code != 0 })
	h.as("stranger").run("preflight", "--dir", dir, "--only", "polkit", "--fix", "--yes").expect(1, "sudo")
}

func TestFixGroup(t *testing.T) {
	t.Parallel()
	ada := newHost(t, sandbox.Options{}).addSudoer("ada")
	dir := ada.tinyDir("demo", 1, 0)
	const groups = "cat /etc/group /etc/gshadow"
	before := ada.Sh(t, groups)
	ada.preflight(dir, "--only", "polkit", "--fix", "--yes").failsOnly("polkit").expect(3, "log out and in again")
	ada.preflight(dir, "--only", "polkit").gives(preflight.Pass, "polkit")
	ada.must("preflight", "--dir", dir, "--undo", "--yes")
	if diff := cmp.Diff(before, ada.Sh(t, groups)); diff != "" {
		t.Error(diff)
	}
}

func TestFixForwarding(t *testing.T) {
	t.Parallel()
	ada := newHost(t, sandbox.Options{}).addSudoer("ada", "libvirt")
	dir := ada.tinyDir("demo", 1, 0)
	const load = "/lib/systemd/systemd-sysctl --prefix /net/ipv4/ip_forward; cat /proc/sys/net/ipv4/ip_forward"
	ada.Sh(t, "echo net.ipv4.ip_forward=0 >/etc/sysctl.d/99-hard.conf; "+load)
	ada.fixAndUndo(dir, "forwarding", preflight.Fail, func() {
		if got := ada.Sh(t, load); got != "1" {
			t.Errorf("after loading the settings again, forwarding is %s", got)
		}
	})

	ada.must("preflight", "--dir", dir, "--only", "forwarding", "--fix", "--yes")
	ada.Sh(t, "echo '# mine' >>/etc/sysctl.d/zz-virtshift.conf")
	ada.must("preflight", "--dir", dir, "--undo", "--yes").expect(0, "zz-virtshift.conf has been changed")
	ada.Sh(t, "grep mine /etc/sysctl.d/zz-virtshift.conf")
}

func TestFixDaemonSockets(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.tinyDir("demo", 1, 0)
	h.standInForSystemctl(`case "$*" in
"enable --now libvirtd.socket") touch /etc/enabled; mv /run/libvirt/off /run/libvirt/libvirt-sock ;;
"disable --now libvirtd.socket") rm /etc/enabled; mv /run/libvirt/libvirt-sock /run/libvirt/off ;;
*) exit 1 ;;
esac`)
	h.Sh(t, "mv /run/libvirt/libvirt-sock /run/libvirt/off")
	h.fixAndUndo(dir, "libvirt", preflight.Fail, func() { h.must("list") })
}

func TestFixFirewallLetsAGuestThrough(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	dir := h.plainDir("demo", 1, 0)
	h.must("up", "--dir", dir, "--wait-for", "ssh")
	server, err := h.ListenOnPeer(8080)
	h.check(err)
	defer server.Close()
	guestRuns := func(script string) bool {
		ssh := []string{"ssh", "-F", "/dev/null", "-i", dir + "/id_ecdsa", "-o", "StrictHostKeyChecking=no", "core@192.168.126.11", script}
		result := h.Run(t, sandbox.Cmd{Args: ssh})
		if result.Code == 255 {
			t.Fatal(result.Stderr)
		}
		return result.Code == 0
	}
	// A drop never ends by itself, so only the wait for one is short.
	reaches := func(target, seconds string) bool {
		return guestRuns("timeout " + seconds + " bash -c ': </dev/tcp/" + target + "/8080' || exit 1")
	}
	flows := func() {
		if !reaches(sandbox.PeerName, "60") {
			t.Fatal("the guest cannot look up and reach the peer")
		}
	}
	flows()
	for name, drop := range map[string]string{
		"nftables": forwardDrop + "; nft 'add chain inet site input { type filter hook input priority 0; policy drop; }; add rule inet site input ct state established accept'",
		"iptables": "iptables -I FORWARD -j DROP",
	} {
		h.Sh(t, drop)
		if reaches(sandbox.PeerIP, "1") {
			t.Fatalf("%s does not drop the guest's traffic", name)
		}
		h.fixAndUndo(dir, "firewall", preflight.Fail, flows)
		if reaches(sandbox.PeerIP, "1") {
			t.Fatalf("%s is still open after the undo", name)
		}
		h.Sh(t, "nft delete table inet site || iptables -D FORWARD -j DROP")
	}
}

func (h *testHost) resolves(label string) bool {
	return strings.HasPrefix(h.Run(h.t, sandbox.Cmd{Args: []string{"getent", "hosts", label + ".demo." + lab.BaseDomain}}).Stdout, "192.168.126.1")
}

func TestFixHostDNS(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start func(*testHost)
		route string
	}{
		"systemd-resolved": {startResolved, "shop.apps"},
		"dnsmasq":          {startDNSMasq, "shop.apps"},
		"/etc/hosts":       {func(*testHost) {}, "console-openshift-console.apps"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, sandbox.Options{Polkit: true})
			c.start(h)
			dir := h.tinyDir("demo", 1, 0)
			up := func() { h.must("up", "--dir", dir, "--wait-for", "started") }
			resolves := func() {
				h.eventually("the cluster's names", func() bool { return h.resolves("api") && h.resolves(c.route) })
				h.Must(t, "getent", "hosts", sandbox.PeerName)
			}
			up()
			h.preflight(dir, "--only", "host-dns").expect(0, "which sets up "+name)
			h.fixAndUndo(dir, "host-dns", preflight.Warn, resolves)
			if h.resolves("api") {
				t.Error("api resolves after the undo")
			}

			h.must("preflight", "--dir", dir, "--only", "host-dns", "--fix", "--yes")
			h.virsh("destroy demo-bootstrap; destroy demo-master-0; net-destroy demo")
			up()
			resolves()
			h.must("down", "demo", "--yes")
			if left := h.Sh(t, "grep -rl 'virtshift.* demo' /etc || true; find /etc -name '*virtshift*' ! -name 'virtshift-images*'"); left != "" {
				t.Errorf("down left %s", left)
			}
		})
	}
}

func startResolved(h *testHost) {
	h.Sh(h.t, `id systemd-resolve || useradd --system systemd-resolve
mkdir -p /etc/dbus-1/system.d /run/systemd/netif
cp `+artifact.Unpacked+`/usr/share/dbus-1/system.d/org.freedesktop.resolve1.conf /etc/dbus-1/system.d
dbus-send --system --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ReloadConfig
printf '[Resolve]\nDNS=`+sandbox.PeerIP+`\nLLMNR=no\nMulticastDNS=no\n' >/etc/systemd/resolved.conf
echo nameserver 127.0.0.53 >/etc/resolv.conf`)
	_, err := h.Start(sandbox.Cmd{Args: []string{"systemd-resolved"}})
	h.check(err)
	h.eventually("systemd-resolved", func() bool { return h.Run(h.t, sandbox.Cmd{Args: []string{"resolvectl", "dns"}}).Code == 0 })
}

func startDNSMasq(h *testHost) {
	h.standInForSystemctl(`[ "$*" = "restart dnsmasq" ] || exit 1
[ ! -e /run/dnsmasq.pid ] || kill "$(cat /run/dnsmasq.pid)"
while ss -Hlntu | grep -q 127.0.0.1:53; do sleep 0.02; done
exec dnsmasq -x /run/dnsmasq.pid -7 /etc/dnsmasq.d,.dpkg-old`)
	h.Sh(h.t, `mkdir -p /etc/dnsmasq.d
printf 'bind-interfaces\nlisten-address=127.0.0.1\nno-resolv\nstop-dns-rebind\nrebind-domain-ok=/`+sandbox.PeerName+`/\nserver=`+sandbox.PeerIP+`\n' >/etc/dnsmasq.conf
echo nameserver 127.0.0.1 >/etc/resolv.conf
systemctl restart dnsmasq`)
}

func TestDownWithoutRightsSaysHowToRemoveHostDNS(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandbox.Options{})
	h.AddUser(t, "ada", "libvirt")
	dir := h.as("ada").tinyDir("demo", 1, 0)
	before := h.readFile(h.Path("/etc/hosts"))
	h.must("preflight", "--dir", dir, "--only", "host-dns", "--fix", "--yes")
	h.as("ada").must("up", "--dir", dir, "--wait-for", "started")

	_, command, _ := strings.Cut(h.as("ada").must("down", "demo", "--yes").expect(0, "remove it with: sudo ").Stderr, "remove it with: sudo ")
	command, _, _ = strings.Cut(command, "\n")
	h.Sh(t, command)
	if after := h.readFile(h.Path("/etc/hosts")); after != before {
		t.Errorf("%s leaves:\n%s", command, after)
	}
}
