.PHONY: test-onnx-suite

test-onnx-suite: build $(DEV)/.ready ## Run ONNX's own backend suite through the server, beside the bare runtime
	$(DEV)/bin/pytest test/onnx_suite/suite.py -q -s
