//go:build integration

package ignition

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/fixtures/stock"
)

func TestRealNetworkManagerLeavesExtraNICsAloneUnderDualStack(t *testing.T) {
	node := stock.Boot(t, stock.Options{})
	node.Sh(t, "systemctl stop NetworkManager")
	for _, f := range networkFiles(cluster.Plan{ExtraNetworks: []string{"storage"}}) {
		text, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(f.Contents.Source, "data:;base64,"))
		check(t, err)
		node.Must(t, "sh", "-c", `printf %s "$1" >"$0"`, f.Path, string(text))
	}
	// enp1s0 stands for the NIC on the cluster's network. It appears last, so NetworkManager has judged enp16s0 once it takes enp1s0.
	got := node.Sh(t, `/usr/libexec/nm-initrd-generator -- ip=dhcp,dhcp6
systemctl start NetworkManager
await() { timeout 60 sh -c "until nmcli -g GENERAL.STATE device show $1 2>/dev/null | grep -q '$2'; do sleep 0.1; done"; }
ip link add enp16s0 up type veth peer name far16; ip link set far16 up
await enp16s0 connect
ip link add enp1s0 up type veth peer name far1; ip link set far1 up
await enp1s0 connecting
nmcli -g GENERAL.STATE device show enp16s0`)
	if !strings.Contains(got, "(disconnected)") {
		t.Errorf("the extra NIC's state is %s", got)
	}
}
