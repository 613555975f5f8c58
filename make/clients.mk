# The environment of PyTriton's client, for the integration tests.
test-integration: $(DEPS)/pytriton/.ready

$(DEPS)/pytriton/.ready: requirements/pytriton.txt | $(UV)
	$(call environment,$<,>=3.11$(COMMA)<3.13)
