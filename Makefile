.DEFAULT_GOAL := help
.PHONY: help build deps lint check test test-long test-hosts test-cluster sweep bench fuzz demo shell

TOOLS := /var/cache/virtshift-test/bin
# Tests run where there is no route out, so that nothing they try can leave the machine.
SANDBOX := go run ./fixtures/cmd/sandbox
GO_TEST := $(SANDBOX) -no-libvirt go test -count=1
# The end-to-end tests run after the rest: an emulated cluster needs both of two cores.
INTEGRATION = $$(git grep -l '^//go:build integration' -- '*.go' ':!e2e' | xargs dirname | sort -u | sed 's,^,./,')
FUZZTIME ?= 30s

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/virtshift
	CGO_ENABLED=0 go build -trimpath -ldflags '$(STAMP)' -o bin/virtshift ./cmd/virtshift

deps: ## Install what the tests need (Debian, as root)
	@fixtures/install-deps.sh

lint: deps ## Check formatting, and run go vet and the other linters
	$(TOOLS)/golangci-lint run

check: lint ## The quick gate: lint, then the unit tests with the race detector
	$(GO_TEST) -race -timeout 20m ./...

test: check ## Everything that CI runs
	$(GO_TEST) -tags integration $(INTEGRATION)
	$(GO_TEST) -tags integration -timeout 65m ./e2e

test-long: ## Every test, with those that are too slow for CI
	@fixtures/install-deps.sh long
	$(GO_TEST) -tags integration,long $$(go list ./... | grep -v /e2e)
	$(GO_TEST) -tags integration,long -timeout 4h ./e2e

test-hosts: deps ## Run on the stock host under SELinux and AppArmor, on modular daemons, and beside Docker and ufw
	@fixtures/stock/build-root.sh full
	$(GO_TEST) -timeout 2h -tags integration,hosts -run '^TestHost' ./e2e

test-cluster: ## Run the whole-way test on this machine's libvirt, with the cluster directory DIR
	VIRTSHIFT_TEST_CLUSTER=$(abspath $(or $(DIR),$(error give DIR, a cluster directory))) go test -count=1 -v -timeout 8h -tags integration,long -run '^TestWholeWay$$' ./e2e

sweep: deps ## Run the kill sweeps with ten times the points, and 300 rounds of save and delete
	$(GO_TEST) -tags integration,long -timeout 2h -v -run 'TestKillSweep|TestDeletesGive|TestRandomSnapshot' ./e2e -kill-points 200 -merge-rounds 300 -random-steps 120 -others-rounds 20

bench: deps ## Measure virtshift beside its baselines
	$(GO_TEST) -p 1 -timeout 2h -tags integration,long -run '^$$' -bench '$(or $(BENCH),.)' ./...

fuzz: deps ## Run each fuzz target for FUZZTIME
	@git grep '^func Fuzz' -- '*_test.go' | sed -E 's,(.*)/[^/]*:func (\w+).*,\1 \2,' | while read -r dir name; do \
		$(GO_TEST) -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) ./$$dir </dev/null || exit; \
	done

demo: deps build ## Bring a lab cluster up and take it down, on a private libvirt host
	@$(SANDBOX) -lab $(CURDIR)/fixtures/demo.sh $(CURDIR)/bin/virtshift

shell: deps build ## Open a shell on such a host, in a lab cluster's directory
	@PATH="$(CURDIR)/bin:$$PATH" $(SANDBOX) -lab

-include packaging/dist.mk
