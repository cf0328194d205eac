GO ?= go
TOOL = $(GO) tool -modfile=tools/go.mod

# One set of flags for every target, so that all share the build cache.
export CGO_ENABLED = 0
export GOFLAGS := $(shell $(GO) env GOFLAGS) -trimpath

# Tests run a binary that Go's cache of results knows nothing of, hence -count.
# They often wait for a server, hence more packages at once than a small machine has cores.
TEST = $(GO) test -count=1 -vet=off -p 4 -timeout 30m

# The packages that start goroutines or share memory between them.
CONCURRENT = $(sort $(dir $(shell grep -rlE --include='*.go' --exclude='*_test.go' --exclude-dir=testkit --exclude-dir=testdata \
	'^[[:space:]]+go |\.Go\b|"sync(/atomic)?"' .)))

.PHONY: build test postgres race soak lint cross test-arm64 dist test-dist

build:
	$(GO) build -o pgahead ./cmd/pgahead

# The proofs take longest, so they start first.
test: postgres
	$(TEST) ./internal/testkit/proof/... ./...

# Install the PostgreSQL versions that are missing, and list those present.
postgres:
	@$(GO) run ./internal/testkit/pgtest/setup $(SETUP_FLAGS)

race: postgres
	CGO_ENABLED=1 $(TEST) -race -short ./recovery ./readstream $(CONCURRENT)
	CGO_ENABLED=1 $(TEST) -race -short ./internal/testkit/proof -run TestEachIOFailsInTurn

soak: postgres
	PGAHEAD_SOAK=1 PGAHEAD_SEEDS=300 PGAHEAD_KILLS=200 $(TEST) -timeout 24h ./internal/testkit/proof/... ./...

lint:
	@files=$$(gofmt -l .); test -z "$$files" || { echo "gofmt would change: $$files"; exit 1; }
	$(GO) vet -tags dist ./...
	$(TOOL) staticcheck -tags dist ./...

# Vetting compiles the tests too, and checks the assembly.
cross:
	GOOS=linux GOARCH=arm64 $(GO) vet ./...
	GOOS=darwin GOARCH=arm64 $(GO) vet ./...
	$(TEST) -tags purego ./internal/sys/checksum ./internal/redo/items

test-arm64:
	GOARCH=arm64 $(TEST) -short -exec qemu-aarch64 ./internal/sys/checksum ./page
	GOARCH=arm64 $(GO) run -exec qemu-aarch64 ./cmd/pgahead demo

dist:
	GO=$(GO) packaging/dist.sh

# Install what "make dist" built, and the last commit by "go install", and use them.
test-dist: dist postgres
	$(TEST) -tags dist ./packaging
