# The environments of PyTriton's and KServe's clients, for the integration tests.
test-integration: $(DEPS)/pytriton/.ready $(DEPS)/kserve/.ready

$(DEPS)/pytriton/.ready: requirements/pytriton.txt | $(UV)
	$(call environment,$<,>=3.11$(COMMA)<3.13)

$(DEPS)/kserve/.ready: requirements/kserve.txt | $(UV)
	$(call environment,$<,>=3.11$(COMMA)<3.13)
