# Fetching of tools, Python environments and ONNX Runtime, all at pinned versions.
DEPS := $(CURDIR)/.deps
TOOLS := $(DEPS)/bin
DEV := $(DEPS)/dev
UV := $(DEPS)/uv/bin/uv

ONNXRUNTIME_VERSION := 1.32.0
ONNXRUNTIME := $(DEPS)/onnxruntime-cpu-$(ONNXRUNTIME_VERSION)
SHARED := $(if $(filter Darwin,$(shell uname -s)),dylib,so)

ifeq ($(filter cpu cuda,$(DEVICE)),)
$(error DEVICE is "$(DEVICE)"; expected cpu or cuda)
endif

$(UV):
	python3 -m venv $(DEPS)/uv
	$(DEPS)/uv/bin/pip install --quiet uv==0.13.15

# $(call environment,REQUIREMENTS[,PYTHON]) is the recipe of a FOLDER/.ready target.
define environment
	$(UV) venv --quiet --clear --python '$(or $(2),>=3.11)' $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D)/bin/python -r $(1)
	touch $@
endef

$(DEV)/.ready: requirements/dev.txt requirements/run.txt | $(UV)
	$(call environment,$<)

bin/nerite-env/.ready: requirements/run.txt | $(UV)
	$(call environment,$<)

# $(call libraries,WHEEL) is the recipe of a FOLDER/.ready target. Only the wheel's C libraries are
# used, so its Python version is of no account.
define libraries
	$(UV) pip install --quiet --no-deps --python $(DEPS)/uv/bin/python --python-version 3.12 --target $(@D) $(1)
	touch $@
endef

$(DEPS)/onnxruntime-cpu-%/.ready: | $(UV)
	$(call libraries,onnxruntime==$*)

.PHONY: runtime
runtime: bin/.runtime-cpu-$(ONNXRUNTIME_VERSION) $(if $(filter cuda,$(DEVICE)),bin/nerite-cuda)

bin/nerite-cuda: internal/addon/addon.go | bin/nerite $(UV)
	bin/nerite install cuda --python=$(DEPS)/uv

bin/.runtime-cpu-$(ONNXRUNTIME_VERSION): $(ONNXRUNTIME)/.ready
	mkdir -p bin
	rm -f bin/.runtime-* bin/libonnxruntime*
	cp $(ONNXRUNTIME)/onnxruntime/capi/libonnxruntime*.$(ONNXRUNTIME_VERSION)* bin/libonnxruntime.$(SHARED)
	find $(ONNXRUNTIME)/onnxruntime/capi -name 'libonnxruntime_providers_*' -exec cp {} bin \;
	touch $@

TOOL_buf := github.com/bufbuild/buf/cmd/buf@v1.75.0
TOOL_golangci-lint := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
TOOL_protoc-gen-go := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
TOOL_protoc-gen-go-grpc := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

$(TOOLS)/%:
	GOBIN=$(TOOLS) go install $(TOOL_$*)
