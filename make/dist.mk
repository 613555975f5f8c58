# The wheel and the tarball, and what their tests need.
VERSION := $(shell sed -n 's/^const Number = "\(.*\)"/\1/p' internal/version/version.go)
HOST_ARCH := $(subst aarch64,arm64,$(subst x86_64,amd64,$(shell uname -m)))
# amd64 or arm64. On Linux either builds on the other.
ARCH ?= $(HOST_ARCH)
MACHINE_amd64 := x86_64
MACHINE_arm64 := aarch64
RELEASE := nerite-$(VERSION)-$(if $(filter so,$(SHARED)),linux,darwin)-$(ARCH)
STAGE := $(DEPS)/stage/$(RELEASE)
DIST_RUNTIME := $(DEPS)/onnxruntime-cpu-$(ONNXRUNTIME_VERSION)
PACKAGING := $(DEPS)/packaging

$(PACKAGING)/.ready: requirements/packaging.txt | $(UV)
	$(call environment,$<)

# Zig's C compiler links against an old glibc of either architecture, whatever this machine has.
ifeq ($(SHARED),so)
CROSS := GOARCH=$(ARCH) CGO_ENABLED=1 WHEEL_PLATFORM=manylinux_2_28_$(MACHINE_$(ARCH)) ZIG_GLOBAL_CACHE_DIR=$(PACKAGING)/cache \
	ZIG_LOCAL_CACHE_DIR=$(PACKAGING)/cache CC='$(PACKAGING)/bin/python -m ziglang cc -target $(MACHINE_$(ARCH))-linux-gnu.2.28'
endif

ifneq ($(ARCH),$(HOST_ARCH))
ifeq ($(MACHINE_$(ARCH)),)
$(error ARCH is "$(ARCH)"; expected amd64 or arm64)
endif
DIST_RUNTIME := $(DIST_RUNTIME)-$(ARCH)

$(DIST_RUNTIME)/.ready: | $(UV)
	$(UV) pip install --quiet --no-deps --python $(DEPS)/uv/bin/python --python-version 3.12 \
		--python-platform $(MACHINE_$(ARCH))-manylinux_2_28 --target $(@D) onnxruntime==$(ONNXRUNTIME_VERSION)
	touch $@
endif

# $(call debian,PACKAGES) installs system packages.
debian = $(if $(filter 0,$(shell id -u)),,sudo) sh -c 'apt-get update -qq && \
	DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends $(1)' >/dev/null

.PHONY: dist wheel tarball arm64-tools

dist: wheel tarball ## Build the wheel and the tarball into dist/ (ARCH=arm64 to cross-build)

wheel: $(PACKAGING)/.ready
	$(CROSS) $(UV) build --quiet --wheel --python $(DEPS)/uv/bin/python --out-dir dist

tarball: $(PACKAGING)/.ready $(DIST_RUNTIME)/.ready
	rm -rf $(STAGE) && mkdir -p $(STAGE)/onnxruntime-notices dist
	$(CROSS) go build -trimpath -buildvcs=false -ldflags='-s -w' -o $(STAGE)/nerite ./cmd/nerite
	cp $(DIST_RUNTIME)/onnxruntime/capi/libonnxruntime*.$(ONNXRUNTIME_VERSION)* $(STAGE)/libonnxruntime.$(SHARED)
	cp $(addprefix $(DIST_RUNTIME)/onnxruntime/,LICENSE ThirdPartyNotices.txt) $(STAGE)/onnxruntime-notices
	$(CROSS) $(PACKAGING)/bin/python python/notices.py >$(STAGE)/third-party-notices.txt
	cp -R $(wildcard README.md LICENSE NOTICE) docs $(STAGE)
	tar -czf dist/$(RELEASE).tar.gz -C $(dir $(STAGE)) $(RELEASE)

test-integration: arm64-tools

arm64-tools:
ifeq ($(HOST_ARCH),amd64)
	{ command -v qemu-aarch64 && test -e /usr/aarch64-linux-gnu/lib/libstdc++.so.6; } >/dev/null || \
		$(call debian,qemu-user libc6-arm64-cross libstdc++6-arm64-cross)
endif
