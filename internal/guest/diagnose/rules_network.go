package diagnose

import "time"

const (
	// fromHost marks the lines of programs that run on the host.
	fromHost = "waiting for the kubernetes api|unable to connect to the server|attempted to gather|bootstrap failed to complete|couldn't get current server api"
	// fromRegistry marks the lines that are about an image registry.
	fromRegistry = "docker://|pinging |/v2/|pull image|pulling image|unable to pull|reading manifest|trying to reuse blob|copying system image|image pull"
	// inCluster marks lookups that fail until the cluster's own DNS has started.
	inCluster = "172.30.0.10:53|.svc |.svc:|.svc.|.cluster.local"
)

var (
	leaseTaken = says("dhcpack|state changed new lease|-> bound|lease of |dhcpv4 address|bound to ", "dhcp|obtained|renewal")
	// A line that got as far as an address or an answer had its name resolved.
	nameResolved = says("get error|get result:", "get result:|connect: |i/o timeout|: eof|x509").unless("lookup ")
	// These two come from a server, so TLS to it worked.
	answered = says("get result:|the server could not find the requested resource")
)

// networkRules are the faults of addresses, names and ports.
var networkRules = []rule{
	{
		id:      "node-unplugged",
		stage:   stageIgnition,
		summary: "A running node is not plugged into the cluster's network",
		remedy:  "`virtshift start{cluster}` plugs it in again, and restarts no node. libvirt leaves guests unplugged when their network is stopped, even once it runs again.",
		signals: []signal{
			{line: says("running (unplugged)"), about: "`virtshift status` shows a node as `running (unplugged)`"},
			{fact: LinkUnplugged, onNode: true, grace: 5 * time.Second, about: "a running node's link is not on the cluster's bridge, or is set down"},
		},
	},
	{
		id:      "balancer-down",
		stage:   stageIgnition,
		summary: "The host service does not run the cluster's load balancer",
		remedy:  "`virtshift start{cluster}` starts it again, and restarts no node. `virtshift preflight --only load-balancer` names a port that is taken.",
		signals: []signal{
			{line: says("the load balancer is down, since"), about: "`virtshift status` says that the load balancer is down"},
			{fact: BalancerDown, grace: 15 * time.Second, about: "with `loadBalancer: true`, the service is gone or does not listen at the gateway"},
		},
	},
	{
		id:      "no-dhcp-lease",
		stage:   stageIgnition,
		summary: "A running node has no DHCP lease",
		remedy:  "Let UDP ports 67 and 53 in on the cluster's bridge. `virtshift preflight --only firewall,dnsmasq` shows what blocks them.",
		signals: []signal{
			// A live node's lease is looked up, which is surer than these lines.
			{line: says("no dhcpoffers received|no lease, failing|no lease, forking|no dhcp lease|no ipv4 lease|no lease for|"+
				"couldn't retrieve ip address of domain|mine vm's ip address|no address available", "dhcp|lease|ip address"), grace: 5 * time.Minute},
			{line: says("dhcp4 (", "request timed out|-> timeout|-> fail"), grace: 5 * time.Minute},
			{line: says("expiry time", "mac address"), grace: 5 * time.Minute, about: "`virsh net-dhcp-leases` lists nothing"},
			{fact: LeaseUnanswered, onNode: true, grace: 20 * time.Second, atTimeout: true, about: "a node asks for a lease, gets none, and does not answer at its address"},
			{fact: GuestSilent, onNode: true, grace: 10 * time.Minute, atTimeout: true, about: "a node that should be booting has not asked for a lease"},
		},
		recovery: []phrase{leaseTaken, says(" ipv4  | ipv4 1", "52:54:"), answered, imagePulled, apiUp},
	},
	{
		id:      "guest-dns",
		stage:   stageIgnition,
		summary: "Nodes get no answer from DNS",
		remedy:  "Nodes ask the network's dnsmasq, which asks the host's resolver. Check both with `virtshift preflight --only dnsmasq,upstream-dns,firewall`.",
		heals:   true,
		grace:   45 * time.Second,
		signals: []signal{
			{line: says("on [::1]:53|on 127.0.0.1:53", "lookup ").unless(fromHost + "|no such host").when(pastFirstSeconds).when(notOnHost), subject: after("lookup ")},
			{line: says("on [::1]:53", "no such host").unless(fromHost).when(pastFirstSeconds).when(notOnHost), subject: after("lookup ")},
			{line: says("lookup |temporary failure in name resolution").because(noResolver).unless(fromHost + "|" + inCluster).when(pastFirstSeconds).when(notOnHost), subject: after("lookup ")},
			{
				line: says("no such host|could not resolve host|couldn't resolve host", fromRegistry+"|lookup quay.io|lookup registry.|lookup cdn|curl").
					because(noSuchHost).unless(inCluster + "|api-int.|.apps.").when(pastFirstSeconds).when(notOnHost),
				subject: missingName,
			},
			{fact: ResolverDown, about: "the network's dnsmasq does not answer"},
		},
		recovery: []phrase{
			leaseTaken, nameResolved, says("manifest unknown|unauthorized: "), imagePulled,
		},
	},
	{
		id:      "dns-record",
		stage:   stageIgnition,
		summary: "A DNS record of the cluster is missing",
		remedy:  "`virtshift up` puts the records back. With DNS of your own, `virtshift preflight --external` lists what it lacks.",
		signals: []signal{
			// Operators repeat an old error for minutes, and live records are probed anyway.
			{line: says("no such host|nxdomain|could not resolve host|name or service not known").when(namesRecord), subject: missingName, grace: 5 * time.Minute},
			{line: says("error querying dns srv records").unless("_etcd-server |_etcd-client"), grace: 5 * time.Minute},
			// Bootstrap asks for A records only, so with IPv6 alone it prints this in a healthy install.
			{line: says("unable to resolve api_int_url|unable to resolve api_url"), fileOnly: true},
			{fact: RecordMissing, grace: 3 * time.Second, about: "the network's dnsmasq has no answer for a planned name"},
		},
		recovery: []phrase{nameResolved, says("successfully resolved api_int_url")},
	},
	{
		id:      "host-dns",
		stage:   stageIgnition,
		summary: "The host resolves a cluster name wrongly",
		remedy:  "Remove the name from /etc/hosts, or use a base domain with no public wildcard. `virtshift preflight --only host-dns --fix` points the host at the cluster's DNS.",
		heals:   true,
		grace:   time.Minute,
		signals: []signal{
			{line: says("dial tcp ").when(dialsOutside), subject: urlHost, about: "a cluster name is dialled outside the machine network or, where that is unknown, at a public or loopback address"},
			{line: says("lookup ", "no such host|server misbehaving|:53: ").when(hostCannotResolve), subject: after("lookup "), about: "the host cannot look up the API's name"},
			{line: says("resolved to |resolves to |invalid ip for ", "api.|.apps", "was expected|instead of|invalid ip for")},
			{fact: HostResolvesAway, about: "the host resolves the API's name to an address outside the machine network"},
		},
		recovery: []phrase{apiUp},
	},
	{
		id:      "wrong-server",
		stage:   stageIgnition,
		summary: "Another server answers for a name of the cluster",
		remedy: "DNS, a balancer or a proxy leads that name to the wrong machine or port. Compare the name's address with `virtshift plan`; " +
			"`virtshift preflight --external` checks DNS of your own.",
		heals: true,
		grace: 5 * time.Minute,
		signals: []signal{
			{line: says("certificate is valid for|not valid for any names").because(wrongName).when(wantsClusterName), subject: wantedName, about: "a certificate is valid for other names than the cluster's that was dialled"},
			{line: says("http response to https client|does not look like a tls handshake").unless("proxyconnect|handshake error").when(callsClusterName), subject: urlHost, about: "what answers for a cluster name does not speak TLS"},
		},
		recovery: []phrase{configServed, apiUp},
	},
	{
		id:      "port-rejected",
		stage:   stageIgnition,
		summary: "A port of the cluster cannot be reached",
		remedy:  "`virtshift preflight --only firewall` shows what blocks guests, and `--external` checks a balancer of your own.",
		remedies: map[reason]string{
			noRoute:  "No machine has that address, or a firewall rejects the port. See that the node runs with `virtshift status{cluster}`, and open the port where a balancer serves it.",
			timedOut: "A firewall drops the packets, or the name leads to the wrong address. Compare it with `virtshift plan`, and run `virtshift preflight --only firewall`.",
		},
		heals: true,
		grace: 10 * time.Minute,
		signals: []signal{
			{line: says("get error").because(noRoute | timedOut).when(fetchOverdue(bootTime)), subject: urlHost, about: "Ignition still finds no route, or gets no answer, after three minutes"},
			{line: says(waitingForAPI).because(noRoute | timedOut).unless("proxyconnect"), subject: urlHost, repeats: never, atTimeout: true, about: "the installer's last try of the API found no route, or got no answer"},
			{line: says("unable to connect to the server|couldn't get current server api").because(noRoute | timedOut).unless("handshake timeout"), subject: dialled},
			{line: says(":6443: |:22623: |:2379: |:2380: |:10250: ", "dial tcp").because(noRoute).unless("get error|" + waitingForAPI + "|172.30.0.1:"), subject: dialled, common: true},
		},
		recovery: []phrase{answered, apiUp, says("get error|" + waitingForAPI).because(refused | cutOff | unknownAuthority | expired)},
	},
}

const waitingForAPI = "waiting for the kubernetes api|waiting for kubernetes api|attempted to gather clusteroperator"
