package diagnose

import "time"

// stuck is the id of the finding that stands in when no rule knows a cause.
const stuck = "stuck"

// noNodes is how the scheduler and the operators say that there are no workers.
const noNodes = "node(s) didn't match node selector|node(s) didn't match pod's node affinity|taint {node-role.kubernetes.io/master|" +
	"taints that the pod didn't tolerate|got 0 worker nodes|minimum worker replica count"

// logged marks the lines of logs, in which programs tell of every passing state.
const logged = "level=|.go:"

// symptomRules follow from nearly any fault, so each is the cause only when nothing before it is known.
var symptomRules = []rule{
	{
		id:      "etcd-unhealthy",
		stage:   stageBootkube,
		class:   symptom,
		summary: "etcd has no quorum",
		remedy:  "See whether every master has booted with `virtshift status{cluster}`, and read etcd's log there with `virtshift ssh{cluster} master-0`.",
		heals:   true,
		// Up to 4.3, bootstrap prints this until the masters have booted.
		grace: 15 * time.Minute,
		signals: []signal{
			{line: says("unhealthy cluster|failed to commit proposal|etcdctl failed"), atTimeout: true},
			{line: says(":2379 is unhealthy"), subject: urlHost, atTimeout: true},
			{line: says("etcdserver: no leader"), repeats: 5},
		},
		recovery: []phrase{etcdUp, says("is healthy: successfully committed").when(lastEndpointHealed)},
	},
	{
		id:      "config-server-unreachable",
		stage:   stageIgnition,
		class:   symptom,
		summary: "Nodes cannot fetch their config from port 22623",
		remedy:  "Bootstrap serves the masters, and the masters serve the workers. {bootstrap}",
		remedies: map[reason]string{
			refused:     "Nothing listens there yet: bootstrap serves the masters once it has pulled and started its services. {bootstrap}",
			cutOff:      "A balancer accepts the connection and has no server behind it. It must pass TCP on 22623 to bootstrap and the masters. {bootstrap}",
			serverError: "The server has no config for this pool yet. Workers get theirs only from the masters, so a balancer must stop sending them to bootstrap. {bootstrap}",
		},
		heals: true,
		grace: 15 * time.Minute,
		signals: []signal{
			{line: says("attempt #", "/config/").when(retriedPastReason), subject: urlHost, about: "Ignition is at its 90th attempt, or has tried for ten minutes"},
			{line: says("a start job is running for ignition", "(fetch)").when(fetchedPastReason), about: "systemd has waited ten minutes for Ignition's fetch"},
			{line: says("get error|get result: internal server error|get result: service unavailable|get result: bad gateway").unless("on [::1]:53").when(fetchOverdue(reasonableWait)), subject: urlHost, about: "its fetch fails that late, or in a file that does not say when"},
			{line: says("get error|get result: internal server error").unless("on [::1]:53"), repeats: never, early: true},
			{fact: ConfigServerDown, atTimeout: true, about: "the API answers during bootstrap, and port 22623 does not"},
		},
		outlasts: true,
		recovery: []phrase{configServed, says("get result: internal server error").when(workerIsTurnedAway), ignitionDone},
	},
	{
		id:      "workers-missing",
		stage:   stageJoining,
		class:   symptom,
		summary: "Workers have not joined the cluster",
		remedy: "`virtshift wait{cluster}` approves the certificate requests of planned workers. If there are none, read " +
			"`virtshift console{cluster} {node}`. A MachineSet makes machines only in openshift-machine-api, and never on platform none.",
		heals: true,
		signals: []signal{
			{line: says(noNodes).unless("router"), repeats: never, atTimeout: true, needsWorkers: true},
			{line: says(noNodes, "failedscheduling").unless("router|" + logged), common: true, needsWorkers: true, about: "`oc` shows a pod that only a worker could take"},
			{line: says("got 0 worker nodes").unless(" 0 master nodes|level=info|level=debug|.go:"), common: true, needsWorkers: true, about: "an operator finds masters and no worker"},
			{fact: WorkerAbsent, onNode: true, grace: 20 * time.Minute, atTimeout: true, about: "a worker is no Node although bootstrap is complete"},
			{fact: MachineSetEmpty, grace: 5 * time.Minute, atTimeout: true, about: "a MachineSet wants machines and has none"},
			{fact: RequestPending, grace: 5 * time.Minute, about: "a new node's certificate request is not approved"},
		},
	},
	{
		id:      "routers-unschedulable",
		stage:   stageOperators,
		class:   symptom,
		summary: "The routers have no node to run on",
		quotes:  true,
		remedy: "Routers need a Ready worker each, or schedulable masters. Add workers with `virtshift scale{cluster} --workers 2`, " +
			"or correct the default IngressController's `nodePlacement` and `replicas`.",
		heals: true,
		signals: []signal{
			{line: says("nodes are available", "router-"), needsWorkers: true, fileOnly: true, atTimeout: true, about: "the scheduler finds no node for a router"},
			{line: says("router-default-", " pending "), needsWorkers: true, fileOnly: true},
			{line: says("failedscheduling|nodes are available").unless("router-"), repeats: never},
			{fact: RouterPending, grace: time.Minute, atTimeout: true, about: "the scheduler finds none although every planned node is Ready"},
		},
	},
	{
		id:       "operator-degraded",
		stage:    stageOperators,
		class:    symptom,
		quotes:   true,
		summary:  "An operator or pool is degraded or unavailable",
		remedy:   "Its own words say why. The logs of its pods have the rest: `oc adm inspect clusteroperator/NAME` fetches them.",
		remedies: generalAdvice("`oc adm inspect clusteroperator/NAME` fetches the logs of its pods."),
		heals:    true,
		grace:    5 * time.Minute,
		signals: []signal{
			// The installer lists conditions like this only after it has given up.
			{line: says("degraded is true|available is false|failing is true", "cluster operator ").when(namesCoreOperator), subject: operatorName},
			{line: says("degraded is true|available is false", "cluster operator ", "level=error|error cluster|erro cluster"), subject: operatorName, needsWorkers: true},
			{
				line:    says("cluster operator", "degraded|not available|available is false|reporting a failure|still updating|not yet successfully|not yet reported success|not stable"),
				subject: operatorName, repeats: never, atTimeout: true, needsWorkers: true,
			},
			{line: says("error while reconciling|unable to apply ", "cluster operator", "degraded").when(namesCoreOperator), subject: operatorName},
			{line: says("unable to apply |still updating", "cluster operator").when(showsHours), subject: operatorName, about: "`oc get clusterversion` has waited an hour for an operator"},
			{line: says("unable to apply ", "cluster operator").unless(logged).when(showsNoAge), common: true, needsWorkers: true, about: "the cluster version waits for an operator, and does not say since when"},
			{line: says("waiting for openshift-console url|% complete, waiting on", "deadline exceeded|failed to initialize"), needsWorkers: true},
			{line: says("must be of type hostname"), remedy: "This release takes no top-level domain with a digit in it. Change `baseDomain` in install-config.yaml, then run `virtshift down` and `virtshift up`."},
			{line: says("degraded: |available: ").unless(logged).when(quotesCondition), common: true, fallback: true, needsWorkers: true, about: "a line of an operator's message, such as `RouteHealthDegraded: …`"},
			{line: says("reporting degraded status on sync|pool is degraded|marking degraded due to")},
			{fact: OperatorDegraded, stated: true, atTimeout: true, early: true, about: "a ClusterOperator or MachineConfigPool is degraded"},
			{fact: OperatorSettling, grace: 20 * time.Minute, atTimeout: true, about: "an operator is unavailable, or is degraded during an upgrade"},
			// Healthy installs take 10 to 25 minutes from bootstrap's end to available operators.
			{fact: OperatorInstalling, grace: 30 * time.Minute, atTimeout: true, about: "an operator is degraded or unavailable before the install has first completed"},
			{fact: OperatorNeedsNodes, grace: 30 * time.Minute, atTimeout: true, needsWorkers: true, about: "an operator that needs workers is degraded or unavailable"},
		},
	},
	{
		id:      "bootstrap-stalled",
		stage:   stageBootkube,
		class:   symptom,
		summary: "Bootstrap did not complete",
		remedy:  "{bootstrap}",
		remedies: map[reason]string{
			refused: "The API never started, or a balancer does not pass port 6443 on. {bootstrap}",
			cutOff:  "A balancer accepts the connection and has no API behind it. It must pass TCP on 6443 to bootstrap and the masters. {bootstrap}",
		},
		heals: true,
		grace: 20 * time.Minute,
		signals: []signal{
			{line: says(bootstrapRanOut)},
			{line: says("waiting for kubernetes api|waiting for the kubernetes api|waiting for bootstrap-complete", "deadline exceeded|timed out").unless("still waiting")},
			{line: says("bootkube.service: failed with result"), repeats: 3, atTimeout: true},
			{line: says("error while checking pod status|failed to wait for pods|error waiting for ceo"), repeats: 3},
			{line: says("bootkube.service: scheduled restart").when(restartedOften), about: "bootkube has been restarted five times"},
			{line: says("still waiting for the kubernetes api").when(waitedPastReason), about: "the installer has waited for the API as long as it said it would, or else 20 minutes"},
			{line: says("still waiting for the kubernetes api"), repeats: never, early: true},
			{line: says("attempted to gather clusteroperator"), repeats: never},
			{fact: BootstrapRunning, grace: 90 * time.Minute, atTimeout: true, about: "the API answers, and bootstrap is not complete"},
			{fact: APIDown, atTimeout: true, about: "bootstrap runs, and the API does not answer"},
		},
		recovery: []phrase{apiUp, waitBegun},
	},
	{
		id:      stuck,
		stage:   stageOperators,
		class:   symptom,
		summary: "The wait ran out",
		remedy:  "`virtshift wait{cluster}` waits longer. `virtshift gather{cluster}` writes a bundle for a bug report.",
		heals:   true,
		signals: []signal{
			{line: says("failed to initialize the cluster|cluster initialization failed|error checking cluster operator progressing")},
			{fact: WaitRanOut, about: "`up` or `wait` reaches its timeout; the evidence says what it waited for, since when, and the last errors"},
		},
		recovery: []phrase{waitBegun},
	},
}

const bootstrapRanOut = "bootstrap failed to complete|failed to wait for bootstrapping to complete|failed waiting for kubernetes api"
