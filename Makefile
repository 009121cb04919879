.DEFAULT_GOAL := help
.PHONY: help build deps deps-long deps-hosts lint vet-macos check test shards test-long test-hosts test-cluster sweep bench fuzz demo shell
# An emulated cluster needs the machine to itself, and the linters of `make test` are installed by deps.
.NOTPARALLEL:

include fixtures/linters.env

# Everything that `make deps` installs or the tests build.
RIG := /var/cache/virtshift-test
ALL_TAGS := integration,long,hosts
# Tests run where there is no route out, so that nothing they try can leave the machine.
SANDBOX := go run ./fixtures/cmd/sandbox
GO_TEST := $(SANDBOX) -no-libvirt go test -count=1
# The packages outside e2e that have integration tests, or whose tests also run on a real API server, as provision's do not.
# Those in RACE_INTEGRATION run with the race detector: SSH with its locks, and the host service.
INTEGRATION = $(sort $(addprefix ./,$(dir $(shell git grep -l -e '^//go:build integration' -e 'apiserver.Start' -- '*.go' ':!e2e' ':!provision' ':!clustertest'))))
RACE_INTEGRATION := ./internal/host/ ./internal/service/...
# The sweeps of failures on the in-memory hypervisor, which a build with the race detector leaves out.
SWEEPS = ./provision -run '^($(shell sed -nE 's/^func (Test[[:alnum:]]+).*/\1/p' provision/*sweep_test.go | paste -sd '|' -))$$'
# FUZZTIME is a number of inputs by default, because Go before 1.27 sometimes fails a run that ends at a deadline (go.dev/issue/75804).
FUZZTIME ?= 20000x

# $(call linter,NAME,VERSION,PACKAGE) is the command for that version of a linter. It is the binary from `make deps` if the version
# matches. Otherwise Go builds the linter by version, which keeps the linter's dependencies out of go.mod.
linter = $(shell test -e $(RIG)/conda/conda-meta/$(1)-$(2)-*.json && echo $(RIG)/conda/bin/$(1) || echo go run $(3)@v$(2))

GOLANGCI_LINT = $(call linter,golangci-lint,$(GOLANGCI_LINT_VERSION),github.com/golangci/golangci-lint/v2/cmd/golangci-lint)
# golangci-lint keys its cache by the files' contents but stores their paths, so two checkouts that share a cache get each other's findings.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
# The packages with files that a build tag excludes, which are therefore linted a second time with no tags.
UNTAGGED_ONLY = $(sort $(addprefix ./,$(dir $(shell grep -rlE --include '*.go' --exclude-dir clustertest '^//go:build .*!(integration|long)' *))))

# Each shard in e2e/shards.txt is a target, such as test-long/upgrade.
SHARDS := $(shell awk '/^[a-z]/ && !seen[$$1, $$2]++ {print "test-" $$1 "/" $$2}' e2e/shards.txt)
LONG_SHARDS := $(filter test-long/%,$(SHARDS))
HOSTS_SHARDS := $(filter test-hosts/%,$(SHARDS))
# $(call test_shard,TAG,SHARD) runs one shard. The harness gives each command a third of the timeout.
test_shard = $(GO_TEST) -tags integration,$(1) -timeout 2h -v ./e2e \
	-run '^($(shell awk '$$1 == "$(1)" && $$2 == "$(2)" {print $$3}' e2e/shards.txt | paste -sd '|' -))$$'
.PHONY: $(SHARDS) long-outside-e2e race-binary race-unit

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/virtshift
	CGO_ENABLED=0 go build -trimpath -ldflags '$(STAMP)' -o bin/virtshift ./cmd/virtshift

deps: ## Install what the tests need (Debian, as root)
	@fixtures/install-deps.sh

deps-long:
	@fixtures/install-deps.sh long

deps-hosts: deps
	@fixtures/stock/build-root.sh full

# actionlint's own helpers are turned off, so that the result does not depend on what else is installed.
lint: ## Run go vet, golangci-lint and actionlint (needs only Go)
	go vet ./...
	$(GOLANGCI_LINT) run --build-tags $(ALL_TAGS)
	$(GOLANGCI_LINT) run $(UNTAGGED_ONLY)
	cd clustertest && $(GOLANGCI_LINT) run --build-tags $(ALL_TAGS)
	$(call linter,actionlint,$(ACTIONLINT_VERSION),github.com/rhysd/actionlint/cmd/actionlint) -shellcheck= -pyflakes= .github/workflows/*.yml

vet-macos: ## Verify that everything, tests included, compiles for macOS
	GOOS=darwin go vet ./...
	GOOS=darwin go vet -tags $(ALL_TAGS) ./...
	GOOS=darwin go vet -C clustertest -tags $(ALL_TAGS) ./...

# The race detector needs cgo, which Go turns off if there is no C compiler.
check: RACE = $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
check: lint ## Lint, and run the unit tests (needs only Go)
	go test $(RACE) -timeout 20m ./...
	$(if $(RACE),go test $(SWEEPS))
	go test -C clustertest $(RACE) ./...

# The end-to-end tests run after the rest, because an emulated cluster needs both of two cores.
# They include all the tests of the module clustertest.
test: deps lint ## Everything that CI runs (Debian, as root)
	$(GO_TEST) -timeout 20m ./...
	$(GO_TEST) -race -tags integration $(RACE_INTEGRATION)
	$(GO_TEST) -tags integration $(filter-out $(RACE_INTEGRATION:...=%),$(INTEGRATION))
	$(GO_TEST) -tags integration -timeout 65m ./e2e

shards: ## List the shards of test-long and test-hosts
	@printf '%s\n' $(SHARDS)

test-long: $(if $(SHARD),test-long/$(SHARD),$(LONG_SHARDS)) ## Run the tests that are too slow for CI, or with SHARD=name one shard

$(LONG_SHARDS): test-long/%: deps-long
	$(call test_shard,long,$*)

test-long/packages: long-outside-e2e
long-outside-e2e: deps-long
	$(GO_TEST) -tags integration,long -timeout 1h $$(go list ./... | grep -v /e2e)

# With halt_on_error, a race fails the test even if it is in the background service, or in a command that is meant to fail.
test-long/race: export GORACE = halt_on_error=1 atexit_sleep_ms=0
test-long/race: export VIRTSHIFT_BINARY = $(RIG)/race/virtshift
test-long/race: race-binary race-unit
race-unit: deps-long
	$(GO_TEST) -race -timeout 20m ./...
race-binary: deps-long
	umask 022 && go build -race -o $(VIRTSHIFT_BINARY) ./cmd/virtshift

test-hosts: $(if $(SHARD),test-hosts/$(SHARD),$(HOSTS_SHARDS)) ## Run under SELinux, AppArmor, modular daemons, Docker and ufw; takes SHARD

$(HOSTS_SHARDS): test-hosts/%: deps-hosts
	$(call test_shard,hosts,$*)

test-cluster: ## Run the whole-way test on this machine's libvirt, with the cluster directory DIR
	VIRTSHIFT_TEST_CLUSTER=$(abspath $(or $(DIR),$(error give DIR, a cluster directory))) go test -count=1 -v -timeout 8h -tags integration,long -run '^TestWholeWay$$' ./e2e

sweep: deps ## Run the kill sweeps with twenty times the points, and 300 rounds of save and delete
	$(GO_TEST) -tags integration,long -timeout 2h -v -run 'TestKillSweep|TestDeletesGive|TestRandom' ./e2e -copies-steps 200 -kill-points 200 -merge-rounds 300 -random-steps 120 -others-rounds 20

bench: deps ## Measure virtshift beside its baselines
	$(GO_TEST) -p 1 -timeout 2h -tags integration,long -run '^$$' -bench '$(or $(BENCH),.)' ./...

# Without a limit, Go spends up to a minute on shrinking each input that reaches new code, and tries no other input meanwhile.
fuzz: deps ## Run each fuzz target for FUZZTIME
	@git grep '^func Fuzz' -- '*_test.go' | sed -E 's,(.*)/[^/]*:func (\w+).*,\1 \2,' | while read -r dir name; do \
		$(SANDBOX) -no-libvirt go test -C $$dir -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x \
			</dev/null || exit; \
	done

demo: deps build ## Bring a lab cluster up and take it down, on a private libvirt host
	@$(SANDBOX) -lab $(CURDIR)/fixtures/demo.sh $(CURDIR)/bin/virtshift

shell: deps build ## Open a shell on such a host, in a lab cluster's directory
	@PATH="$(CURDIR)/bin:$$PATH" $(SANDBOX) -lab

-include packaging/dist.mk
