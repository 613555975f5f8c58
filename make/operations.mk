# The outside programs that the operations tests run against, from conda-forge and PyPI.
MICROMAMBA ?= micromamba
# perf_analyzer needs glibc 2.38, so it runs on the sysroot's and not on the machine's.
OPERATIONS_PROGRAMS := etcd=3.4.16 kubernetes-client=1.34.3 kubernetes-server=1.34.3 prometheus=2.34.0 \
	seaweedfs=4.18 traefik=3.7.1 sysroot_linux-64=2.39 libstdcxx libzlib openssl=3

test-integration: $(DEPS)/programs/.ready $(DEPS)/perf-analyzer/.ready

$(DEPS)/programs/.ready: make/operations.mk
	@command -v $(MICROMAMBA) >/dev/null || \
		{ echo 'micromamba is missing; install it, so that the test programs can come from conda-forge' >&2; exit 1; }
	rm -rf $(@D)
	$(MICROMAMBA) create --quiet --yes --override-channels --channel conda-forge --prefix $(@D) $(OPERATIONS_PROGRAMS)
	touch $@

$(DEPS)/perf-analyzer/.ready: requirements/perf-analyzer.txt | $(UV)
	$(UV) pip install --quiet --no-deps --python $(DEPS)/uv/bin/python --python-platform x86_64-manylinux_2_38 \
		--target $(@D) -r $<
	ln -sf nvidia/cuda_runtime/lib/libcudart.so.12 $(@D)/libcudart.so
	touch $@
