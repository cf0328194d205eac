GO ?= go
TOOL = $(GO) tool -modfile=tools/go.mod

.PHONY: build test postgres race soak lint cross test-arm64 dist test-dist

build:
	CGO_ENABLED=0 $(GO) build -o pgahead ./cmd/pgahead

test: postgres
	$(GO) test -timeout 30m ./...

# Install the PostgreSQL versions that are missing, and list those present.
postgres:
	@$(GO) run ./internal/testkit/pgtest/setup $(SETUP_FLAGS)

race: postgres
	$(GO) test -race -short -timeout 30m ./...

soak: postgres
	PGAHEAD_SEEDS=200 PGAHEAD_KILLS=200 $(GO) test -count=1 -timeout 12h ./internal/testkit/proof
	PGAHEAD_SEEDS=300 $(GO) test -count=1 -timeout 12h -parallel 4 ./internal/testkit/proof/afterlife

lint:
	@files=$$(gofmt -l .); test -z "$$files" || { echo "gofmt would change: $$files"; exit 1; }
	$(GO) vet -tags dist ./...
	$(TOOL) staticcheck -tags dist ./...

# Vetting compiles the tests too, and checks the assembly. With -trimpath these
# builds share the cache of "make dist".
cross:
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 $(GO) vet -trimpath ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 $(GO) vet -trimpath ./...
	$(GO) test -tags purego ./internal/sys/checksum

test-arm64:
	CGO_ENABLED=0 GOARCH=arm64 $(GO) test -trimpath -short -exec qemu-aarch64 ./internal/sys/checksum ./page
	CGO_ENABLED=0 GOARCH=arm64 $(GO) run -trimpath -exec qemu-aarch64 ./cmd/pgahead demo

dist:
	GO=$(GO) packaging/dist.sh

# Install what "make dist" built, and the last commit by "go install", and use them.
test-dist: dist postgres
	$(GO) test -tags dist -count=1 -timeout 30m ./packaging
