# The GPU check. Its folder can be copied to a machine that has no toolchain and no network.
GPU_CHECK := bin/gpu-check

.PHONY: gpu-check test-gpu

gpu-check: ## Build the GPU check and the CUDA runtime into bin/gpu-check/
	$(MAKE) DEVICE=cuda $(DEPS)/onnxruntime-cuda-$(ONNXRUNTIME_VERSION)/.ready
	go test -c -tags=gpu -trimpath -o $(GPU_CHECK)/check ./backend/onnx
	cd $(DEPS)/onnxruntime-cuda-$(ONNXRUNTIME_VERSION)/onnxruntime/capi && \
		cp libonnxruntime.so.$(ONNXRUNTIME_VERSION) $(CURDIR)/$(GPU_CHECK)/libonnxruntime.so && \
		cp libonnxruntime_providers_shared.so libonnxruntime_providers_cuda.so $(CURDIR)/$(GPU_CHECK)

test-gpu: gpu-check ## Compare CUDA with the CPU; fails where there is no GPU
	$(GPU_CHECK)/check -test.run=TestGPU -test.v
