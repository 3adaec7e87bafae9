GOLANGCI_LINT_VERSION := 2.12.2

# Where tools that are not on the PATH get installed.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gcelb/golangci-lint-$(GOLANGCI_LINT_VERSION)
GOLANGCI_LINT ?= $(TOOLS)/bin/golangci-lint

# golangci-lint caches findings by content, with the paths where it first saw
# them. A cache that two checkouts share reports the other one's files.
export GOLANGCI_LINT_CACHE := $(TOOLS)/cache$(CURDIR)

# Packages whose tests run under the race detector. The rest run without it.
CONCURRENT := /(controller|gce|nodeproxy|test/gcesim|test/lab)(/|$$)
TESTFLAGS ?=
FUZZTIME ?= 1m
KERNELS ?= 6.1 6.12 6.1-without-fib
GO_TEST = go test -count=1 -vet=off -timeout=20m $(TESTFLAGS)
SOAK = go test -count=1 -vet=off -timeout=3h ./test/proof -sweep.every=1 -rapid.checks=5000 -rapid.seed=0 $(SOAKFLAGS)

# What images and archives are made of. Set REGISTRY to push the images and the chart there.
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 windows/amd64
RELEASE_FLAGS ?= -trimpath
REGISTRY ?=
PACKAGE = go run ./deploy/cmd/gcelb-package --release='$(VERSION)' --registry='$(REGISTRY)' $(PLATFORMS:%=--platforms=%)

export CGO_ENABLED := 0

.PHONY: help build demo test test-plain test-race soak fuzz test-windows bench-hns bench bench-nodeproxy bench-drain migration lint clean
.PHONY: images chart dist clean-dist release-binaries manifests docs test-install test-kernels test-cluster
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build static binaries in bin/
	@echo "Building bin/ (the first build takes a few minutes)"
	go build -o bin/ ./...

demo: build ## Watch a Service get a load balancer, in a local cluster and a simulated cloud
	@bin/gcelb-lab demo

test: test-race test-plain ## Run the tests and the scenarios, installing what they need without root

test-race:
	@echo "Testing the concurrent packages under the race detector (the first build takes a few minutes)"
	@CGO_ENABLED=1 $(GO_TEST) -race $$(go list ./... | grep -E '$(CONCURRENT)')

test-plain:
	@echo "Testing the other packages and the scenarios"
	@$(GO_TEST) $$(go list ./... | grep -vE '$(CONCURRENT)|/test/cluster(/|$$)')

# A cluster under traffic needs most of a core. One that is kept from it loses packets and leases.
test-cluster: ## Install, use, upgrade and uninstall the images and the chart under real kubelets
	@echo "Testing the images and the chart under real kubelets"
	@$(GO_TEST) -parallel=2 ./test/cluster/...

# The random histories go first, because they are the likeliest to find something new.
soak: ## Run the whole fault sweep, and 5,000 random histories of each kind from a fresh seed (three quarters of an hour)
	$(SOAK) -run='^TestRandom'
	$(SOAK) -skip='^TestRandom'

# Go would spend up to a minute on shrinking each new input, and a slow target would try no other.
fuzz: ## Fuzz each of our parsers, for FUZZTIME
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ target; do \
		echo "Fuzzing $$target in $${file%/*}"; \
		go test -vet=off -run='^$$' -fuzz="^$$target$$" -fuzztime=$(FUZZTIME) -fuzzminimizetime=1s $${file%/*} || exit; \
	done

# The churn test has no Windows code to run, and is slow under Wine.
test-windows: ## Run the Windows code's tests under Wine
	@echo "Testing the Windows code under Wine (the first build takes a few minutes)"
	@go build -o bin/ ./test/cmd/gcelb-wine
	@bin/gcelb-wine
	@GOOS=windows GOARCH=amd64 go build -o bin/ ./cmd/gcelb-nodeproxy
	@GOOS=windows GOARCH=amd64 $(GO_TEST) -p=1 -exec='"$(CURDIR)/bin/gcelb-wine"' -skip=TestChurn ./nodeproxy ./nodeproxy/internal/hns

test-kernels: ## Test the node proxy on Debian's kernels under qemu (KERNELS=6.1 runs fewer)
	@test/kernels/run $(KERNELS)

bench: build ## Measure the controller (half an hour; BENCHFLAGS='--peer PATH' adds another, '--suites REGEXP' runs fewer)
	bin/gcelb-lab bench $(BENCHFLAGS)

migration: build ## Take over from cloud-provider-gcp and hand back, under traffic (PEER=PATH is its cloud-controller-manager)
	bin/gcelb-lab migration --peer='$(PEER)'

bench-nodeproxy: ## Measure the node proxy beside kube-proxy, at up to 10,000 Services (needs root; BENCHFLAGS=-parts=REGEXP runs fewer)
	go build -o bin/ ./cmd/gcelb-nodeproxy
	cd test/nodeproxy && go test -vet=off -timeout=1h -run='^$$' -bench=Proxies -benchtime=1x $(BENCHFLAGS)

bench-drain: ## Count the connections that fail while a node leaves, beside kube-proxy (BENCHFLAGS=-departures=REGEXP runs fewer)
	cd test/e2e && go test -vet=off -timeout=30m -run='^$$' -bench=LeavingNodes -benchtime=1x $(BENCHFLAGS)

bench-hns: ## Count the Windows node proxy's calls to HNS, at up to 500 Services
	go test -vet=off -run='^$$' -bench=Calls -benchtime=10x ./nodeproxy/internal/hns

images: release-binaries ## Build container images in dist/images, and push them if REGISTRY is set
	@$(PACKAGE) images

chart: ## Package the Helm chart in dist/, and push it if REGISTRY is set
	@$(PACKAGE) chart

dist: clean-dist release-binaries ## Build archives, the packaged chart and their checksums in dist/
	@$(PACKAGE) archives

# An archive takes every program in dist/bin. An image takes its own, so `make images` need not link again.
clean-dist:
	@rm -rf dist/bin dist/gcelb_* dist/gcelb-*.tgz

release-binaries:
	@for platform in $(PLATFORMS); do \
		case $$platform in \
			linux/*) programs='./cmd/...' ;; \
			windows/*) programs='./cmd/gcelb ./cmd/gcelb-nodeproxy' ;; \
			*) programs='./cmd/gcelb' ;; \
		esac; \
		echo "Building $(VERSION) for $$platform (the first build takes a few minutes)"; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go build $(RELEASE_FLAGS) -o dist/bin/$$platform/ \
			-ldflags='-s -w -X github.com/gcelb/gcelb/internal/version.release=$(VERSION)' $$programs || exit; \
	done

manifests: ## Regenerate the chart's schema, README and alerts, deploy/manifests, and the roles in deploy/gcp
	$(GO_TEST) ./test/deploy -run='^TestChartFilesAreCurrent$$' -update
	$(GO_TEST) ./test/deploy -run='^Test(Manifests|Roles)AreCurrent$$' -update

docs: ## Regenerate the flag and metric references
	$(GO_TEST) ./test/deploy -run='ReferenceIsCurrent$$' -update

test-install: ## Try go install from a local git URL, and the demo from those programs
	@test/deploy/go-install.sh

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint, for Linux and Windows
	GOOS=linux go vet ./...
	GOOS=linux $(GOLANGCI_LINT) run
	GOOS=windows go vet ./...
	GOOS=windows $(GOLANGCI_LINT) run

clean: ## Remove what the build made
	rm -rf bin dist

$(TOOLS)/bin/golangci-lint:
	@echo "Installing golangci-lint $(GOLANGCI_LINT_VERSION) in $(TOOLS)"
ifneq ($(shell command -v micromamba),)
	micromamba create --yes --quiet --prefix $(TOOLS) --override-channels --channel conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION)
else
	GOBIN=$(TOOLS)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
endif
