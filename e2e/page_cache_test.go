//go:build integration

package e2e

import (
	"fmt"
	"strings"
)

// upWithFullPageCaches starts two nodes of at most 2 GiB, and has each read as much from its disk as it has memory.
func upWithFullPageCaches(h *testHost, nodeMiB int) plainCluster {
	h.t.Helper()
	dir := h.plainDir("demo", 1, 0)
	h.writeFile(dir+"/virtshift.yaml",
		strings.NewReplacer("256MiB", fmt.Sprint(nodeMiB, "MiB"), "disk: 1GiB", "disk: 4GiB").Replace(h.readFile(dir+"/virtshift.yaml")))
	c := plainCluster{h.withEnv("HOME=" + h.writeDir(nil)), dir}
	c.sh("mkdir ~/.ssh; cp " + dir + "/id_ecdsa ~/.ssh").expect(0)
	c.up()
	// The end of the disk is in no partition. A device's page cache lasts only while a process has the device open.
	dataMiB := nodeMiB - 48
	write := fmt.Sprintf(`qemu-io -d /machine/peripheral/virtio-disk0/virtio-backend "write -P 7 2G %dM"`, dataMiB)
	read := fmt.Sprintf("sleep 100000 </dev/vda >/dev/null 2>&1 & dd if=/dev/vda of=/dev/null bs=1M skip=2048 count=%d 2>&1", dataMiB)
	for node, address := range map[string]string{"bootstrap": "192.168.126.10", "master-0": masterIP} {
		h.Must(h.t, "virsh", "qemu-monitor-command", "demo-"+node, "--hmp", write)
		c.on(address, read)
	}
	return c
}

func (c plainCluster) savedMemoryBytes() float64 {
	return c.number("cat " + c.poolDir("demo") + "/*.memory | wc -c")
}
