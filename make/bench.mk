# The benchmark, which docs/performance.md describes.
BENCH := $(DEPS)/bench
# Any tritonserver with the ONNX Runtime, Python and repeat backends. Without one, its rows say "not run".
TRITON ?= $(shell command -v tritonserver)
MLSERVER ?= $(DEPS)/mlserver/bin/mlserver

.PHONY: bench bin/bench-load

$(BENCH)/.ready: requirements/bench.txt requirements/run.txt | $(UV)
	$(call environment,$<)

bin/bench-load:
	go build -o $@ ./bench/load

bench: build bin/bench-load $(BENCH)/.ready $(if $(filter file,$(origin MLSERVER)),$(DEPS)/mlserver/.ready) ## Measure beside Triton (TRITON=), MLServer and bare ONNX Runtime (ROWS= for some)
	$(BENCH)/bin/python -m bench --triton='$(TRITON)' --mlserver='$(MLSERVER)' $(FLAGS) $(ROWS)
