# What .ci/setup builds or fetches, Go included, is kept here between runs.
export BERTH_TEST_CACHE ?= /var/cache/berth-test
export PATH := $(BERTH_TEST_CACHE)/go/bin:$(BERTH_TEST_CACHE)/bin:$(PATH):/usr/local/go/bin:/usr/sbin:/sbin
# go-nvml binds NVML's deprecated calls too, which gives pages of warnings.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# Without a shell named here, make looks for programs on the PATH that it started with.
SHELL := /bin/bash
SETUP := .ci/setup
E2E := ./cmd/berth/internal/e2e
AS_ROOT := .ci/as-root

.PHONY: build dist demo bench test soak simulate lint generate

# Builds bin/berth.
build:
	@$(SETUP) go
	go build -o bin/ ./cmd/berth

# Builds a .deb and a tarball in dist/. Set VERSION for a release.
VERSION ?= 0.0.0+git$(shell git log -1 --format=%cd --date=format:%Y%m%d%H%M%S)
dist:
	@$(SETUP) go
	go build -trimpath -ldflags '-s -X main.version=$(VERSION)' -o bin/ ./cmd/berth
	go run ./cmd/berth/internal/manual bin/manual
	cmd/berth/dist/pack bin/berth bin/manual $(VERSION) dist

# Queues more tasks than fit, refuses one another's GPU, prints a trace, and cleans up.
demo: build
	@$(SETUP) engine
	go build -o bin/ $(E2E)/demo
	@$(AS_ROOT) bin/demo bin/berth

# Measures berth beside Docker, Nomad and Slurm. BENCH takes flags, such as "-rows launch -n 50".
bench: build
	@$(SETUP) engine nomad slurm
	go build -o bin/ $(E2E)/bench
	@$(AS_ROOT) bin/bench $(BENCH) bin/berth

# These make one move at a time, so the race detector would only slow them. It sees the fleet end to end.
PURE := $(addprefix ./actors/internal/,fleet roletree schedule sim)

# Runs every test. The end-to-end tests build berth themselves, out of the test cache's sight.
# The two slowest packages are named first, so that the rest run beside them. `make lint` vets.
test:
	@$(SETUP) go engine debian clients registry etcd browser prometheus jaeger guest submitit pytorch
	$(AS_ROOT) go test -vet=off -count=1 $(PURE)
	$(AS_ROOT) go test -vet=off -count=1 -race -timeout 60m -p 3 $(E2E)/guest $(E2E) \
		$$(go list ./... | grep -vxF "$$(go list $(PURE))")

# Runs 1,000 tasks while the daemon, the executors and the engine are killed at random.
soak:
	@$(SETUP) go engine
	$(AS_ROOT) env BERTH_SOAK_TASKS=1000 go test -v -count=1 -timeout 0 -run TestSoak $(E2E)

# Checks the invariants over a million seeded schedules.
simulate:
	@$(SETUP) go
	BERTH_SCHEDULES=1000000 go test -timeout 0 -run TestSchedules ./actors/internal/sim ./actors/internal/fleet
	go test -timeout 0 ./actors/internal/schedule -seeds 2000

# The linter's cache holds absolute paths, and gives false findings once that
# checkout is gone. So each checkout's path has its own.
lint: export GOLANGCI_LINT_CACHE ?= $(HOME)/.cache/berth-lint$(CURDIR)
lint:
	@$(SETUP) go lint typescript
	golangci-lint run ./...
	go vet ./...
	tsc -p containerizer/internal/web

# Rewrites messages/berthv1 from berth.proto.
generate:
	@$(SETUP) go protoc
	protoc -I messages -I /usr/include \
		--go_out=messages --go_opt=paths=source_relative \
		--connect-go_out=messages --connect-go_opt=paths=source_relative,simple,package_suffix \
		$(patsubst messages/%,%,$(wildcard messages/berthv1/*.proto))
