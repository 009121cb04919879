package diagnose

import "time"

var (
	// fromHost lists substrings that identify the errors of programs that run on the host, such as the installer and oc.
	fromHost = operationWords[awaitingAPI] + "|" + operationWords[callingAPI] + "|attempted to gather|bootstrap failed to complete"

	leaseTaken = says("dhcpack|state changed new lease|-> bound|lease of |dhcpv4 address|bound to ", "dhcp|obtained|renewal")
	// nameResolved matches the lines that show DNS to work: a request that got as far as an address or an answer.
	nameResolved = says("get error|get result:", "get result:|connect: |i/o timeout|: eof|x509").unless("lookup ")
	// answered matches the lines that quote a server's answer, and so show that TLS to that server works.
	answered = says("get result:|the server could not find the requested resource")
)

// inClusterDNS lists substrings of the lookups that go to the cluster's internal DNS service. Those lookups normally fail until that
// service has started.
const inClusterDNS = "172.30.0.10:53|[fd02::a]:53|.svc |.svc:|.svc.|.cluster.local"

// networkRules are the faults of addresses, names and ports.
var networkRules = []rule{
	{
		id:        "node-unplugged",
		stage:     stageIgnition,
		summary:   "A running node is not plugged into the cluster's network",
		witnesses: "libvirt, `virtshift status`",
		remedy: "`virtshift start{cluster}` plugs the node in again, and restarts no node. " +
			"libvirt unplugs guests when their network is stopped, and does not plug them in when it starts again.",
		signals: []signal{
			{line: says("running (unplugged)"), about: "`virtshift status` shows a node as `running (unplugged)`"},
			{fact: LinkUnplugged, grace: 5 * time.Second, about: "a running node's link is not on the cluster's bridge, or is set down"},
		},
	},
	{
		id:        "gateway-down",
		stage:     stageIgnition,
		summary:   "The host service does not run the cluster's own gateway",
		witnesses: "the host service, `virtshift status`",
		remedy: "`virtshift start{cluster}` starts the gateway again, and restarts no node. " +
			"`virtshift preflight --only gateway` says what the host lacks.",
		signals: []signal{
			{line: says("the cluster's own gateway is down, since"), about: "`virtshift status` says that the gateway is down"},
			{fact: GatewayDown, grace: 15 * time.Second, about: "for a copy, the service is gone or reports a fault of the gateway"},
		},
	},
	{
		id:        "balancer-down",
		stage:     stageIgnition,
		summary:   "The host service does not run the cluster's load balancer",
		witnesses: "the host service, `virtshift status`",
		remedy: "`virtshift start{cluster}` starts the load balancer again, and restarts no node. " +
			"`virtshift preflight --only load-balancer` names any port that is taken.",
		signals: []signal{
			{line: says("the load balancer is down, since"), about: "`virtshift status` says that the load balancer is down"},
			{fact: BalancerDown, grace: 15 * time.Second,
				about: "with `loadBalancer: true`, the service is gone or does not listen at the gateway"},
		},
	},
	{
		id:        "no-dhcp-lease",
		stage:     stageIgnition,
		summary:   "A running node has no DHCP lease",
		witnesses: "NetworkManager, dhclient, dracut, PXE firmware, dnsmasq, virsh, crc, Terraform's libvirt provider",
		remedy: "Allow UDP ports 67 and 53 in on the cluster's bridge. " +
			"`virtshift preflight --only firewall,dnsmasq` shows what blocks them.",
		// Wait a long time before reporting these log lines. On a live cluster that costs nothing, because virtshift also checks the node's
		// DHCP lease directly.
		grace: 5 * time.Minute,
		signals: []signal{
			{line: says("no dhcpoffers received|no lease, failing|no lease, forking|no dhcp lease|no ipv4 lease|no lease for|"+
				"couldn't retrieve ip address of domain|mine vm's ip address|no address available", "dhcp|lease|ip address")},
			{line: says("dhcp4 (", "request timed out|-> timeout|-> fail")},
			{line: says("dhcp for interface", "failed")},
			{line: says("no dhcp or proxydhcp offers|no configuration methods succeeded|ip configuration could not be reserved")},
			// This line is only a hint, because a node's extra network interfaces may have no DHCP server.
			{line: says("ip-config-unavailable"), weight: hint},
			{line: says("expiry time", "mac address"), about: "`virsh net-dhcp-leases` lists nothing"},
			{fact: LeaseUnanswered, grace: 20 * time.Second,
				about: "a node asks for a lease, gets none, and does not answer at its address"},
			{fact: GuestSilent, grace: 10 * time.Minute, about: "a node that should be booting has not asked for a lease"},
		},
		recovery: []phrase{leaseTaken, says(" ipv4  | ipv4 1", "52:54:"), answered, imagePulled, apiUp},
	},
	{
		id:        "guest-dns",
		stage:     stageIgnition,
		summary:   "Nodes get no answer from DNS",
		witnesses: "Ignition, podman, CRI-O, the kubelet, curl",
		remedy: "Nodes ask the network's dnsmasq, which asks the host's resolver. " +
			"Check both with `virtshift preflight --only dnsmasq,upstream-dns,firewall`. " +
			"If dnsmasq has died, `virtshift start{cluster}` starts it again.",
		heals: true,
		grace: 45 * time.Second,
		signals: []signal{
			// Match lookups sent to [::1]:53, which is where a node asks when it has been given no DNS server.
			{line: says("on [::1]:53", "lookup ").unless(fromHost).when(pastFirstSeconds, notOnHost), subject: after("lookup ")},
			{line: says("lookup |read udp |temporary failure in name resolution").because(noResolver).unless(inClusterDNS).
				unless(fromHost).when(pastFirstSeconds, notOnHost), subject: after("lookup ")},
			{line: says("no such host|could not resolve host|couldn't resolve host",
				operationWords[pulling]+"|/v2/|lookup quay.io|lookup registry.|lookup cdn|curl").
				because(noSuchHost).unless(inClusterDNS+"|api-int.|.apps.|resolve host: api.").when(pastFirstSeconds, notOnHost),
				subject: missingName,
				about:   "a node cannot look up a registry"},
			{line: says("no servers could be reached"), weight: hint},
			{fact: ResolverDown, about: "the network's dnsmasq does not answer"},
		},
		recovery: []phrase{leaseTaken, nameResolved, says("manifest unknown|unauthorized: "), imagePulled},
	},
	{
		id:        "dns-record",
		stage:     stageIgnition,
		summary:   "A DNS record of the cluster is missing",
		witnesses: "Ignition, the kubelet, etcd's discovery, the operators, bootkube, dig",
		remedy: "`virtshift up` restores the records. With your own DNS, `virtshift preflight --external` lists the records that " +
			"it lacks.",
		// Wait a long time before reporting these log lines, because operators repeat an old error for minutes. On a live cluster that
		// costs nothing, because virtshift also checks the DNS records directly.
		grace: 5 * time.Minute,
		signals: []signal{
			{line: says("no such host|nxdomain|could not resolve host|name or service not known").when(namesRecord), subject: missingName},
			{line: says("in-addr.arpa", "nxdomain").when(inSavedFile), weight: hint, about: "a node's address has no PTR record"},
			{line: says("does not match any of dnsnames|could not find self"), weight: hint},
			{line: says("couldn't resolve domain name"), subject: after("domain name "), weight: hint},
			{line: says("error while evaluating dns resolution"), weight: hint},
			{line: says("error querying dns srv records").unless("_etcd-server |_etcd-client")},
			// Report these lines only for a cluster that is known to use IPv4. The bootstrap node looks up only IPv4 addresses, so it
			// prints these lines even in a healthy IPv6-only install.
			{line: says("unable to resolve api_int_url|unable to resolve api and/or").when(inSavedFile, knownToUseIPv4),
				about: "in the saved log of a cluster with IPv4, bootstrap cannot resolve `api-int`"},
			{fact: RecordMissing, grace: 3 * time.Second, about: "the network's dnsmasq has no answer for a planned name"},
		},
		recovery: []phrase{nameResolved, says("successfully resolved api_int_url|success while trying to reach api_int_url")},
	},
	{
		id:        "host-dns",
		stage:     stageIgnition,
		summary:   "The host resolves a cluster name wrongly",
		witnesses: "the installer, oc, crc",
		remedy: "Remove the name from /etc/hosts, or use a base domain with no public wildcard. " +
			"`virtshift preflight --only host-dns --fix` points the host at the cluster's DNS.",
		heals: true,
		grace: time.Minute,
		signals: []signal{
			{line: says("dial tcp ").when(dialsOutside), subject: target,
				about: "a cluster name leads outside the machine network or, if that network is unknown, to a public or loopback address"},
			{line: says("resolved to |resolves to |invalid ip for ", "api.|.apps", "was expected|instead of|invalid ip for")},
			{fact: HostResolvesAway, about: "the host resolves the API's name to an address outside the machine network"},
		},
		recovery: []phrase{apiUp},
	},
	{
		id:        "host-dns",
		stage:     stageIgnition,
		summary:   "The host cannot resolve a cluster name",
		witnesses: "the installer, oc",
		remedy: "`virtshift preflight --only host-dns --fix` points the host at the cluster's DNS. " +
			"With your own DNS, add the record that is missing.",
		heals: true,
		grace: time.Minute,
		signals: []signal{
			{line: says("failed to create listening socket", "networkmanager["), about: "NetworkManager's dnsmasq cannot listen",
				remedy: "Another DNS server holds port 53 on the host's loopback. `sudo ss -lunp 'sport = :53'` names it."},
			{line: says("lookup ").because(noSuchHost | noResolver).when(looksUpAPI), subject: after("lookup "),
				about: "the host cannot look up the API's name"},
			{line: says("nxdomain|could not resolve host|name or service not known").when(inSavedFile, missesAPIName), subject: missingName,
				about: "in a saved log, curl, nslookup or ping cannot find that name"},
		},
		recovery: []phrase{apiUp, fails(awaitingAPI).because(refused | cutOff | noRoute)},
	},
	{
		id:        "wrong-server",
		stage:     stageIgnition,
		summary:   "Another server answers for a name of the cluster",
		witnesses: "any TLS client: Ignition, the installer, oc, the operators",
		remedy: "DNS, a load balancer or a proxy leads that name to the wrong machine or port. " +
			"Compare the name's address with `virtshift plan`. `virtshift preflight --external` checks your own DNS.",
		heals: true,
		grace: 5 * time.Minute,
		signals: []signal{
			{line: says("certificate is valid for|not valid for any names").because(wrongName).when(wantsClusterName), subject: wantedName,
				about: "the certificate that answers for a cluster name is valid only for other names"},
			{line: says("http response to https client|does not look like a tls handshake").unless("proxyconnect|handshake error").
				when(callsClusterName), subject: target, about: "the server that answers for a cluster name does not speak TLS"},
		},
		recovery: []phrase{configServed, apiUp},
	},
	{
		id:        "port-rejected",
		stage:     stageIgnition,
		summary:   "A port of the cluster cannot be reached",
		witnesses: "Ignition, the installer, oc, the kubelet, etcd",
		remedy:    "`virtshift preflight --only firewall` shows what blocks guests, and `--external` checks your own load balancer.",
		remedies: map[reason]string{
			noRoute: "No machine has that address, or a firewall rejects the port. Check that the node runs with " +
				"`virtshift status{cluster}`. If a load balancer serves the port, open the port there.",
			timedOut: "A firewall drops the packets, or the name leads to the wrong address. " +
				"Compare the address with `virtshift plan`, and run `virtshift preflight --only firewall`.",
		},
		heals: true,
		grace: 10 * time.Minute,
		signals: []signal{
			{line: fails(fetchingConfig).because(noRoute | timedOut).when(fetchOverdue(bootTime)), subject: target,
				about: "after three minutes, Ignition still finds no route or gets no answer"},
			{line: fails(awaitingAPI).because(noRoute | timedOut).unless("proxyconnect"), subject: target, weight: lastResort,
				about: "the installer's last try of the API found no route, or got no answer"},
			{line: fails(callingAPI).because(noRoute | timedOut).unless("handshake timeout"), subject: after("dial tcp ")},
			{line: says(":6443: |:22623: |:2379: |:2380: |:10250: ", "dial tcp").because(noRoute).unless("get error|172.30.0.1:").
				unless(operationWords[awaitingAPI]), subject: after("dial tcp "), weight: hint},
			{line: says("https://api-int.", ":6443: i/o timeout"), subject: target, weight: hint},
		},
		recovery: []phrase{
			answered, apiUp, says("get error|" + operationWords[awaitingAPI]).because(refused | cutOff | unknownAuthority | expired),
		},
	},
}
