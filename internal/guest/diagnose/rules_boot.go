package diagnose

import "time"

const (
	stuckInBoot = "The lines before it on the console say why. `virtshift node reboot{cluster} {node}` boots the node again."
	resizeNode  = " in virtshift.yaml, run `virtshift up`, and restart the nodes with `virtshift stop{cluster}` and `virtshift " +
		"start{cluster}`."
	badIgnition = "unsupported config version|no filesystem specified|invalid config version|not a config (|config is not valid"
	// nodeShortages lists substrings that show a node to be short of memory or disk space. They count as evidence even in lines about a
	// user's pod, which are otherwise ignored.
	nodeShortages = "low on resource|had condition: |no space left on device"
)

// bootRules are the faults that stop one machine.
var bootRules = []rule{
	{
		id:        "cpu-level",
		stage:     stageFirmware,
		summary:   "The guest's CPU is too old for this image",
		witnesses: "glibc and its loader, on a console or in a container",
		remedy:    "Use a host with a newer CPU, or an older release. `virtshift preflight --only cpu` shows the host's level.",
		signals: []signal{
			{line: says("x86-64-v|x86_64-v", "not support|unsupported|can only be run|requires a")},
			{line: says("cpu isa level is lower than required|processors with v2 microarchitecture|processors with v3 microarchitecture")},
		},
	},
	{
		id:        "secure-boot",
		stage:     stageFirmware,
		summary:   "The firmware or boot loader refuses the kernel's signature",
		witnesses: "OVMF, shim, GRUB",
		remedy:    "A restart cannot fix this. Turn off Secure Boot for these machines, or use a release that the firmware's keys cover.",
		signals: []signal{
			{line: says("bad shim signature|shim_lock protocol not found|prohibited by secure boot policy|secure boot violation|" +
				"secure boot forbids|sbat self-check failed")},
			{line: says("security violation", "verification failed|0x1a|bdsdxe|failed to load|failed to start")},
			{line: says("access denied", "bdsdxe|uefi ")},
			{line: says("has invalid signature", "vmlinuz|kernel")},
		},
		recovery: []phrase{loginPrompt},
	},
	{
		id:        "ignition-invalid",
		stage:     stageIgnition,
		summary:   "Ignition rejected its config, or could not apply it",
		witnesses: "Ignition, its validator, systemd, the machine config operator",
		remedy: "Check the configs with `virtshift preflight --only ignition`, and use the boot image that belongs to the installer: " +
			"releases up to 4.5 read spec 2, and later releases read spec 3.{reinstall}",
		remedies: map[reason]string{
			notFound: "The server has no config at that URL. Correct the URL, or put the file there.",
			unauthorized: "The server refuses to send the config. Let the server read the file, " +
				"which the installer creates with mode 0640.",
			noSpace: "The node's disk is too small for its config. Raise the role's `disk` in virtshift.yaml.",
		},
		signals: []signal{
			{
				line: says("failed to parse ignition config|parsing ignition config |" + badIgnition).when(fromMachineConfigOperator),
				remedy: "The machine config operator rejects a MachineConfig, and the nodes keep their present config. " +
					"`oc describe machineconfigpool` says more. Correct that MachineConfig, or remove it with `oc delete machineconfig`.",
				about: "the machine config operator cannot parse a MachineConfig",
			},
			{line: says(badIgnition).unless("kubeconfig|install config|install-config")},
			{line: says("failed to fetch config|failed to acquire config|failed to parse config", "ignition|critical|warning  :").
				unless("requires networking|neednet")},
			{line: says("ignition failed|ignition has failed").unless("requires networking")},
			{line: unitFails("ignition (|ignition-fetch|ignition-disks|ignition-files|ignition-mount|ignition-kargs")},
			{line: says("failed to parse ignition config|parsing ignition config failed|parsing ignition config spec")},
			{line: says("get result: not found|get result: forbidden|get result: unauthorized"), weight: hint},
			{line: says("source ignition config|parsing ignition config", "error: ").asFallback(),
				remedy: "coreos-installer cannot read the node's config. Check the config's URL, and that the node can reach that server."},
			{line: says("unused key|unrecognized key", "ignition").unless("machine-config"), weight: hint},
			{line: says("error at $.").when(inSavedFile), about: "in a saved log, Ignition or its validator names a field that is wrong"},
			{line: says("error at line", "ignition"), weight: hint},
		},
	},
	{
		id:        "ignition-missing",
		stage:     stageIgnition,
		summary:   "A node booted without its Ignition config",
		witnesses: "Ignition, the login prompt",
		remedy: "Ignition runs only on an image's first boot. " +
			"Set `image` in virtshift.yaml to a QEMU image that has never been booted.{reinstall}",
		signals: []signal{
			{line: says("firmware config was not found|no config provided by user")},
			{line: loginPrompt.when(bootedWithoutIgnition), about: "a first boot reaches the login prompt with no message from Ignition"},
		},
		recovery: []phrase{configServed},
	},
	{
		id:        "node-out-of-memory",
		stage:     stageIgnition,
		summary:   "A node has too little memory",
		witnesses: "the node's kernel, the kubelet, the scheduler, the Node's conditions",
		remedy:    "Raise the role's `memory` (16GiB for bootstrap and masters, 8GiB for workers)" + resizeNode,
		heals:     true,
		outlasts:  true,
		signals: []signal{
			// Match the kernel's out-of-memory kills, except those that name a cgroup: there, a container only reached its own limit.
			{line: says("out of memory: kill|oom-kill:constraint=constraint_none|out of memory and no killable|deadlocked on memory").
				unless("cgroup out of memory")},
			{line: says("system oom encountered|systemoom|low on resource: memory|nodehasinsufficientmemory|kubelethasinsufficientmemory|" +
				"had condition: [memorypressure]").unless("false")},
			{fact: NodeMemoryShort, about: "a Node reports MemoryPressure or SystemOOM"},
			{line: says("no set of running pods found to reclaim resources", "res: memory")},
			{line: says("cannot allocate memory|runtime: out of memory").unless("qemu|pc.ram|virerror"), grace: time.Minute},
			{line: says("no space left on device", ` /run/|"/run/|'/run/|/var/run/| /run:`)},
			{line: says("100% /run").unless("/run/media|/run/initramfs|/run/ephemeral_base")},
			{line: says("gib ram", "require at least"), weight: hint},
			{line: says("initramfs unpacking failed: write error")},
			{line: says("insufficient memory|enough resource: memory|outofmemory ").unless("false"), weight: hint},
			{line: says("oomkilled|invoked oom-killer|killed by the oom killer").when(inSavedFile).
				unless(`oomkilled": false|oomkilled":false|oomkilled:false|oomkilled: false|oomkilled=false|reason="oomkilled"}`),
				weight: hint,
				about:  "a saved log shows that one of the cluster's own containers was killed for memory"},
			{line: says("leaderelection lost|leader election lost|crashloopbackoff"), weight: background},
		},
	},
	{
		id:        "node-out-of-cpu",
		stage:     stageIgnition,
		summary:   "The nodes have too few CPUs for the cluster's own pods",
		witnesses: "the scheduler, the kubelet",
		remedy:    "Raise the role's `cpus` (4 for a master, 8 for a single node, 2 for a worker)" + resizeNode,
		heals:     true,
		outlasts:  true,
		signals: []signal{
			{line: says("no set of running pods found to reclaim resources", "res: cpu").unless("res: memory")},
			{line: says("insufficient cpu|enough resource: cpu|outofcpu "), weight: hint},
			{line: says("cpu cores", "require at least"), weight: hint},
			{fact: PodLacksCPU, grace: 10 * time.Minute,
				about: "the scheduler finds no node with enough CPU for one of the cluster's pods"},
		},
	},
	{
		id:        "node-disk-full",
		stage:     stageIgnition,
		summary:   "A node has run out of disk space",
		witnesses: "podman, CRI-O, ostree, the kubelet, the scheduler",
		remedy: "See what is full with `virtshift ssh{cluster} {node} -- df -h`. " +
			"Raise the role's `disk`, or its `memory` if the node runs from a live ISO," + resizeNode +
			" After its first boot, CoreOS does not grow its root file system by itself.",
		heals:    true,
		outlasts: true,
		signals: []signal{
			// Match a full disk, but not inotify and other kernel features that report their own limits in the same words.
			{line: says("no space left on device").unless("inotify|watcher|fsnotify|cgroup|keyring|session key")},
			{line: says("min-free-space-percent|low on resource: ephemeral-storage|nodehasdiskpressure|kubelethasdiskpressure|" +
				"had condition: [diskpressure]|taint {node.kubernetes.io/disk-pressure")},
			{fact: NodeDiskFull, about: "a master has next to no space left in /var"},
		},
	},
	{
		id:        "node-crashed",
		stage:     stageIgnition,
		summary:   "A node stopped, or has nothing to boot",
		witnesses: "the firmware, GRUB, the kernel, systemd, QEMU, libvirt",
		remedy:    "`virtshift up` starts it again. If the node stops again, `journalctl -k` on the host may say why.",
		signals: []signal{
			{
				line: says("no bootable device|not a bootable disk|no bootable option|could not read the boot disk|grub rescue>|" +
					"you need to load the kernel first|unable to mount root fs|cannot open root device|no rootfs image found"),
				remedy: "The node's disk holds no system that it can boot, so a restart will not help. " +
					"Set `image` in virtshift.yaml to the release's QEMU image.{reinstall}",
			},
			{line: says("kernel panic -|kernel panic:|entering emergency mode|you are in emergency mode"), remedy: stuckInBoot},
			{line: says("dracut-initqueue timeout"), weight: hint, remedy: stuckInBoot},
			{line: says("reason=crashed|shut off (crashed)|shut off (failed)|crashed (panicked)|stopped crashed|stopped: crashed|" +
				"stopped (crashed)|stopped failed")},
			{line: says("terminating on signal", "qemu").unless("libvirtd|virtqemud")},
			{fact: DomainCrashed, about: "QEMU died, or paused the domain on an error"},
			{fact: DomainStopped, grace: 3 * time.Second, about: "a domain is off or gone while the rest of the cluster runs"},
		},
		recovery: []phrase{loginPrompt},
	},
}
