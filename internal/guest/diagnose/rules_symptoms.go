package diagnose

import "time"

// These are the ids of the findings that verdict.go treats specially.
const (
	workersMissing   = "workers-missing"
	bootstrapStalled = "bootstrap-stalled"
	// stuck is the finding for a wait that timed out when no rule knows a cause.
	stuck = "stuck"
)

// noNodes lists substrings of the messages with which the scheduler and the operators say that there are no workers.
const noNodes = "node(s) didn't match node selector|node(s) didn't match pod's node affinity|taint {node-role.kubernetes.io/master|" +
	"taints that the pod didn't tolerate|got 0 worker nodes|minimum worker replica count"

// logged lists substrings that identify a line of a program's log, as opposed to the output of a command. Some rules exclude such lines,
// because programs log every temporary state, including the states that do no harm.
const logged = "level=|.go:"

// symptomRules describe trouble that follows from nearly any fault. A symptom is named as the cause only if no better cause is found.
var symptomRules = []rule{
	{
		id:        "etcd-unhealthy",
		stage:     stageBootkube,
		class:     symptom,
		summary:   "etcd has no quorum",
		witnesses: "etcdctl in bootkube, etcd's clients",
		remedy: "Check that every master has booted with `virtshift status{cluster}`, " +
			"and read etcd's log there after `virtshift ssh{cluster} master-0`.",
		heals: true,
		// Wait a long time, because up to OpenShift 4.3 the bootstrap node prints these lines until the masters have booted.
		grace: 15 * time.Minute,
		signals: []signal{
			{line: says("unhealthy cluster|failed to commit proposal|etcdctl failed")},
			{line: says(":2379 is unhealthy"), subject: target},
			{line: says("health check for peer", "could not connect"), weight: hint},
			{line: says("etcdserver: no leader"), minOccurrences: 5},
			{line: says("nodes are required to have a valid|nodes are required, but only"), weight: hint,
				about: "etcd's operator sees too few masters"},
		},
		recovery: []phrase{etcdUp, says("is healthy: successfully committed").when(lastEndpointHealed)},
	},
	{
		id:        "config-server-unreachable",
		stage:     stageIgnition,
		class:     symptom,
		summary:   "Nodes cannot fetch their config from port 22623",
		witnesses: "Ignition, systemd, HAProxy, curl",
		remedy:    "Bootstrap serves the masters, and the masters serve the workers. {bootstrap}",
		remedies: map[reason]string{
			refused: "Nothing listens there yet. Bootstrap serves the masters once it has pulled and started its services. {bootstrap}",
			cutOff: "A load balancer accepts the connection and has no server behind it. " +
				"It must pass TCP on 22623 to bootstrap and the masters. {bootstrap}",
			serverError: "The server has no config for this pool yet. Workers get their config only from the masters, " +
				"so a load balancer must stop sending them to bootstrap. {bootstrap}",
		},
		heals:    true,
		outlasts: true,
		grace:    15 * time.Minute,
		signals: []signal{
			{line: says("attempt #", "/config/").when(retriedTooOften), subject: target, weight: outcome,
				about: "Ignition is at its 90th attempt, or has tried for ten minutes"},
			{line: says("a start job is running for ignition", "(fetch)").when(fetchedTooLong), weight: outcome,
				about: "systemd has waited ten minutes for Ignition's fetch"},
			{line: says("get error|get result: internal server error|get result: service unavailable|get result: bad gateway").
				unless("on [::1]:53").when(fetchOverdue(reasonableWait)), subject: target,
				about: "the fetch fails that late, or in a file that does not say when"},
			{line: says("get error|get result: internal server error").unless("on [::1]:53"), weight: early},
			{line: says("has no server available", "machine-config|machine_config|machineconfig|22623|mcs"), weight: hint},
			{line: says("port 22623|:22623: ").because(refused | cutOff | noRoute | timedOut).unless("get error"), weight: hint,
				about: "another client, such as curl, cannot reach the port"},
			{fact: ConfigServerDown, about: "the API answers during bootstrap, and port 22623 does not"},
		},
		recovery: []phrase{configServed, says("get result: internal server error").when(isWorkerTurnedAway), ignitionDone},
	},
	{
		id:        workersMissing,
		stage:     stageJoining,
		class:     symptom,
		summary:   "Workers have not joined the cluster",
		witnesses: "the scheduler, the kubelet, the authentication and machine API operators, oc",
		remedy: "`virtshift wait{cluster}` approves the certificate requests of planned workers. If there are no requests, read " +
			"`virtshift console{cluster} {node}`. A MachineSet makes machines only in openshift-machine-api, and never on platform none.",
		heals: true,
		signals: []signal{
			{line: says("unable to create machine |error creating libvirt machine"), weight: hint,
				remedy: "The machine controller cannot make the worker, and the evidence has its reason."},
			{line: says(noNodes).unless("router"), weight: lastResort},
			{line: says(noNodes, "failedscheduling").unless("router|" + logged), weight: hint,
				about: "`oc` shows a pod that only a worker could take"},
			{line: says("got 0 worker nodes").unless(" 0 master nodes|level=info|level=debug|.go:"), weight: hint,
				about: "an operator finds masters and no worker"},
			{line: says("system:anonymous", "is forbidden", "kubelet|hyperkube|kubenswrapper|register node").
				when(notOnBootstrap), weight: hint,
				about: "a kubelet is still `system:anonymous`, because its certificate request is not approved"},
			{fact: WorkerAbsent, grace: 20 * time.Minute, about: "a worker has not become a Node although bootstrap is complete"},
			{fact: MachineSetEmpty, grace: 5 * time.Minute, about: "a MachineSet wants machines and has none"},
			{fact: RequestPending, grace: 5 * time.Minute, about: "a new node's certificate request is not approved"},
		},
	},
	{
		id:        "routers-unschedulable",
		stage:     stageOperators,
		class:     symptom,
		summary:   "The routers have no node to run on",
		witnesses: "the scheduler, the ingress operator, oc",
		quotes:    true,
		remedy: "Each router needs a Ready worker, or a schedulable master. Add workers with `virtshift scale{cluster} --workers 2`, " +
			"or correct `nodePlacement` and `replicas` of the default IngressController.",
		heals: true,
		signals: []signal{
			{line: says("nodes are available", "router-"), weight: hint, about: "the scheduler finds no node for a router"},
			{line: says("router-default-", " pending "), weight: hint},
			{line: says("failedscheduling|nodes are available").unless("router-"), weight: background},
			{fact: RouterPending, grace: time.Minute,
				about: "the scheduler finds no node for a router although every planned node is Ready"},
		},
	},
	{
		id:        "port-rejected",
		stage:     stageOperators,
		class:     symptom,
		summary:   "No router answers behind *.apps",
		witnesses: "the console, the authentication, console and ingress operators, oc",
		remedy: "*.apps must lead to the nodes that run the routers, or to a load balancer that passes ports 80 and 443 to those nodes. " +
			"Find the routers with `oc get pods -n openshift-ingress -o wide`. " +
			"`virtshift wait{cluster}` points *.apps at them, and `virtshift preflight --external` checks your own load balancer.",
		heals: true,
		signals: []signal{
			{line: says("https://", ".apps.").when(callsRoute), subject: target, weight: hint,
				about: "a request to a name under `*.apps` is cut, refused or not answered"},
			{line: says("has no server available", "ingress|router"), weight: hint},
		},
		// The fault is over once the console logs that it is listening, which it does only after it has reached the OAuth server's
		// route.
		recovery: []phrase{says("] binding to ")},
	},
	{
		id:        "operator-degraded",
		stage:     stageOperators,
		class:     symptom,
		summary:   "An operator or pool is degraded or unavailable",
		witnesses: "the installer, oc, the cluster version operator, the machine config daemon",
		quotes:    true,
		remedy:    "The operator's message says why. `oc adm inspect clusteroperator/NAME` fetches the logs of its pods.",
		remedies:  generalAdvice("`oc adm inspect clusteroperator/NAME` fetches the logs of the operator's pods."),
		heals:     true,
		grace:     5 * time.Minute,
		signals: []signal{
			// The installer prints operators' conditions in this form only after it has given up waiting.
			{line: says("degraded is true|available is false|failing is true", "cluster operator ").
				when(namesCoreOperator, notSideCondition), subject: operatorName},
			{line: says("degraded is true|available is false", "cluster operator ", "level=error|error cluster|erro cluster").
				when(notSideCondition), subject: operatorName},
			{line: says("cluster operator",
				"degraded|not available|available is false|reporting a failure|still updating|not yet successfully|"+
					"not yet reported success|not stable").when(notSideCondition), subject: operatorName, weight: lastResort},
			{line: says("error while reconciling|unable to apply ", "cluster operator", "degraded").when(namesCoreOperator),
				subject: operatorName},
			{line: says("unable to apply |still updating", "cluster operator").when(showsHours), subject: operatorName,
				about: "`oc get clusterversion` has waited an hour for an operator"},
			{line: says("unable to apply ", "cluster operator").unless(logged).when(showsNoAge), weight: hint,
				about: "the cluster version waits for an operator, and does not say since when"},
			{line: says("waiting for openshift-console url|% complete, waiting on", "deadline exceeded|failed to initialize")},
			{line: says("must be of type hostname"), remedy: "This release accepts no top-level domain that contains a digit. " +
				"Change `baseDomain` in install-config.yaml.{reinstall}"},
			{line: says("degraded: |available: ").unless(logged).when(quotesCondition).asFallback(), weight: hint,
				about: "a line of an operator's message, such as `RouteHealthDegraded: …`"},
			{line: says("degraded true ").unless(logged).asFallback(), weight: hint,
				about: "a condition is printed as plain words, such as `Degraded True …`"},
			{line: says("reporting degraded status on sync|pool is degraded")},
			{line: says("marking degraded due to"), weight: outcome},
			{line: says("unexpected on-disk state").asFallback(), weight: hint},
			{fact: OperatorDegraded, about: "a ClusterOperator or MachineConfigPool is degraded"},
			{fact: OperatorSettling, grace: 20 * time.Minute, about: "an operator is unavailable, or is degraded during an upgrade"},
			// Wait 30 minutes, because a healthy install takes 10 to 25 minutes from the end of bootstrap until the operators are
			// available.
			{fact: OperatorInstalling, grace: 30 * time.Minute,
				about: "an operator is degraded or unavailable before the install has first completed"},
			{fact: OperatorNeedsNodes, grace: 30 * time.Minute, about: "an operator that needs workers is degraded or unavailable"},
		},
		recovery: []phrase{nodeConfigured},
	},
	{
		id:        bootstrapStalled,
		stage:     stageBootkube,
		class:     symptom,
		summary:   "Bootstrap did not complete",
		witnesses: "the installer, bootkube, cluster-bootstrap, systemd",
		remedy:    "{bootstrap}",
		remedies: map[reason]string{
			refused: "The API is not running, a load balancer does not pass port 6443 on, " +
				"or the name leads to the wrong address, which you can compare with `virtshift plan`. {bootstrap}",
			cutOff: "A load balancer accepts the connection and has no API behind it. " +
				"It must pass TCP on 6443 to bootstrap and the masters. {bootstrap}",
		},
		heals: true,
		grace: 20 * time.Minute,
		signals: []signal{
			{line: says("bootstrap failed to complete|failed to wait for bootstrapping to complete|failed waiting for kubernetes api"),
				weight: outcome},
			{line: says("waiting for kubernetes api|waiting for the kubernetes api|waiting for bootstrap-complete",
				"deadline exceeded|timed out").unless("still waiting"), weight: outcome},
			{line: unitFails("bootkube.service: failed with result"), weight: outcome, minOccurrences: 3, about: "bootkube fails"},
			{line: says("error while checking pod status|failed to wait for pods|error waiting for ceo"), weight: outcome,
				minOccurrences: 3},
			{line: says("bootkube.service: scheduled restart").when(restartedOften), weight: outcome,
				about: "bootkube has been restarted five times"},
			{line: says("still waiting for the kubernetes api").when(waitedTooLong), weight: outcome,
				about: "the installer has waited for the API as long as it said that it would, or else 20 minutes"},
			{line: says("still waiting for the kubernetes api"), weight: early},
			{line: says("has no server available", "api|6443"), weight: hint},
			{line: says("attempted to gather clusteroperator"), weight: background},
			{fact: BootstrapRunning, grace: 90 * time.Minute, about: "the API answers, and bootstrap is not complete"},
			{fact: APIDown, about: "bootstrap runs, and the API does not answer"},
		},
	},
	{
		id:        "api-unavailable",
		stage:     stageOperators,
		class:     symptom,
		summary:   "The API of a cluster that was ready does not answer",
		witnesses: "`virtshift diagnose`",
		remedy: "With a single master, the API is away for some minutes whenever its server restarts, and `virtshift wait{cluster}` " +
			"waits for it. If the API stays away, run `virtshift ssh{cluster} master-0 -- sudo crictl ps -a`.",
		heals: true,
		signals: []signal{
			{line: says("the api has been ready, and now is not: "), about: "`virtshift diagnose` has said so"},
			{fact: APILost, about: "no API server is ready, although no node has been stopped or broken since the cluster was ready"},
		},
	},
	{
		id:        stuck,
		stage:     stageOperators,
		class:     symptom,
		summary:   "The wait ran out",
		witnesses: "the installer, virtshift",
		remedy:    "`virtshift wait{cluster}` waits longer. `virtshift gather{cluster}` writes a bundle for a bug report.",
		heals:     true,
		signals: []signal{
			{line: initializationFailed},
			{fact: WaitRanOut,
				about: "`up` or `wait` reaches its timeout; the evidence says what it waited for, since when, and the last errors"},
		},
	},
}
