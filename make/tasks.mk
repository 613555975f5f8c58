# The tests of the task routes that need other people's clients and models.
test-integration: $(DEPS)/providers/.ready

$(DEPS)/providers/.ready $(DEPS)/reference/.ready: $(DEPS)/%/.ready: requirements/%.txt | $(UV)
	$(call environment,$<)

.PHONY: test-tasks
test-tasks: build $(DEV)/.ready $(DEPS)/reference/.ready ## Pull six models, and compare their answers with those of their own libraries
	$(DEV)/bin/pytest -s test/integration/reference/compare.py

# The benchmark's peer for embeddings.
bench: $(DEPS)/infinity/.ready

$(DEPS)/infinity/.ready: requirements/infinity.txt | $(UV)
	$(call environment,$<,>=3.11$(COMMA)<3.13)
