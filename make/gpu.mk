# The GPU check, which docs/gpu.md describes, and the other runtimes that are tested.
GPU_KIT := bin/gpu-kit
GPU_CHECK := backend/onnx/internal/gpucheck
GPU_STAGE := $(DEPS)/gpu-kit
GPU_RUNTIME := $(DEPS)/onnxruntime-cuda-$(ONNXRUNTIME_VERSION)
# The architecture whose kernels the kit keeps: 90 is an H100's, and `all` leaves the provider whole.
SM ?= 90

.PHONY: gpu-kit gpu-check gpu-programs test-gpu test-oldest-runtime

$(GPU_RUNTIME)/.ready: | $(UV)
	$(call libraries,onnxruntime-gpu==$(ONNXRUNTIME_VERSION))

$(GPU_STAGE)/runtime-$(ONNXRUNTIME_VERSION)-$(SM).tar.xz: $(GPU_RUNTIME)/.ready $(GPU_CHECK)/slim_provider.py
	{ command -v readelf && command -v xz && command -v zstd; } >/dev/null || $(call debian,binutils xz-utils zstd)
	rm -rf $(@D)/runtime && mkdir -p $(@D)/runtime
	cp $(<D)/onnxruntime/capi/libonnxruntime.so.$(ONNXRUNTIME_VERSION) $(@D)/runtime/libonnxruntime.so
	cp $(<D)/onnxruntime/capi/libonnxruntime_providers_shared.so $(<D)/onnxruntime/capi/libonnxruntime_providers_cuda.so $(@D)/runtime
ifneq ($(SM),all)
	python3 $(GPU_CHECK)/slim_provider.py $(<D)/onnxruntime/capi/libonnxruntime_providers_cuda.so \
		$(@D)/runtime/libonnxruntime_providers_cuda.so $(SM)
endif
	XZ_OPT='--x86 --lzma2' tar -cJf $@ -C $(@D)/runtime .
	rm -rf $(@D)/runtime

gpu-programs: bin/nerite
	mkdir -p $(GPU_STAGE)/programs/broken/nvidia/cudnn/lib
	cp bin/nerite models/iris/1/model.onnx $(GPU_STAGE)/programs
	go test -c -tags=gpu -trimpath -ldflags='-s -w' -o $(GPU_STAGE)/programs/check ./$(GPU_CHECK)
	$(CC) -shared -fPIC -o $(GPU_STAGE)/programs/trap.so $(GPU_CHECK)/testdata/trap.c -ldl
	$(CC) -shared -fPIC -Wl,-soname,libcudnn.so.9 -o $(GPU_STAGE)/programs/broken/nvidia/cudnn/lib/libcudnn.so.9 -xc /dev/null

gpu-kit: $(GPU_STAGE)/runtime-$(ONNXRUNTIME_VERSION)-$(SM).tar.xz gpu-programs ## Pack the GPU check into bin/gpu-kit/ (SM= for the GPU)
	mkdir -p $(GPU_KIT)
	cp $< $(GPU_KIT)/runtime.tar.xz
	XZ_OPT='--x86 --lzma2' tar -cJf $(GPU_KIT)/programs.tar.xz -C $(GPU_STAGE)/programs .
	du -sh $(GPU_KIT)

# A tree that has been set up here packs the kit afresh. One that came with a kit needs no Go or network.
gpu-check: $(if $(wildcard $(GPU_KIT)/programs.tar.xz),$(if $(wildcard $(UV)),gpu-kit),gpu-kit) ## Check and measure CUDA; fails where there is no GPU
	@set -e; kit=$$(mktemp -d); trap 'rm -rf "$$kit"' EXIT; \
	for part in runtime programs; do python3 -m tarfile -e $(GPU_KIT)/$$part.tar.xz "$$kit"; done; \
	PYTHONPATH="$(CURDIR)/bin/nerite-cuda$${PYTHONPATH:+:$$PYTHONPATH}" "$$kit/check" -test.v $(FLAGS)

test-gpu: gpu-check

OLDEST_RUNTIME := $(DEPS)/onnxruntime-cpu-1.23.0

test-integration: gpu-programs test-oldest-runtime

test-oldest-runtime: build $(DEV)/.ready $(OLDEST_RUNTIME)/.ready
	SERVER="$(CURDIR)/bin/nerite --onnxruntime-library=$$(echo $(OLDEST_RUNTIME)/onnxruntime/capi/libonnxruntime.*)" \
		$(DEV)/bin/pytest test/test_onnx.py test/test_inference.py test/test_encodings.py
