# Every target sets up what it needs under .deps. `make help` lists the targets.
.DEFAULT_GOAL := build
.DELETE_ON_ERROR:

# With cuda, the GPU runtime and its libraries go beside the binary too, and `make run` insists on a GPU.
DEVICE ?= cpu

include make/setup.mk

.PHONY: help build run test test-go test-python test-integration lint proto clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | sort | expand -t 20

build: runtime bin/nerite-env/.ready bin/nerite ## Build bin/nerite, with ONNX Runtime and a Python environment beside it

.PHONY: bin/nerite
bin/nerite:
	go build -trimpath -ldflags='-s -w' -o $@ ./cmd/nerite

run: build ## Serve models/ (DEVICE=cuda for a GPU, FLAGS= for more flags)
	bin/nerite --model-repository=models $(if $(filter cuda,$(DEVICE)),--device=cuda) $(FLAGS)

test: test-go test-python ## Run the Go tests and the black-box tests, both under the race detector

test-go: runtime bin/nerite-env/.ready $(DEV)/.ready
	go test -race ./...

test-python: build bin/nerite-race $(DEV)/.ready
	SERVER=$(CURDIR)/bin/nerite-race GORACE=halt_on_error=1 $(DEV)/bin/pytest test --ignore=test/integration
	REPEAT_BACKEND=repeat SERVER=$(CURDIR)/bin/nerite-race GORACE=halt_on_error=1 $(DEV)/bin/pytest test/test_decoupled.py

# Files in make/ add the programs that their tests need as prerequisites.
test-integration: build $(DEV)/.ready ## Run the tests that need outside programs
	$(DEV)/bin/pytest test/integration

.PHONY: bin/nerite-race
bin/nerite-race:
	go build -race -o $@ ./cmd/nerite

lint: $(TOOLS)/golangci-lint $(DEV)/.ready ## Check style and types
	$(TOOLS)/golangci-lint run
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	@# To mypy every model.py is the same module, so each is checked by itself.
	find models examples -path '*/[0-9]/model.py' -print0 | xargs -0 -n1 $(DEV)/bin/mypy

proto: $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc ## Regenerate proto/inference
	cd proto && PATH="$(TOOLS):$$PATH" buf generate

clean: ## Remove everything that make fetched or built
	rm -rf bin dist .deps

include $(filter-out make/setup.mk,$(wildcard make/*.mk))
