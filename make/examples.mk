# The tests of examples/, which download public models.
EXAMPLES := $(DEPS)/examples

.PHONY: test-examples

$(EXAMPLES)/.ready: requirements/dev.txt requirements/run.txt $(wildcard examples/*/requirements.txt) | $(UV)
	$(call environment,$< $(addprefix -r ,$(wildcard examples/*/requirements.txt)))

test-examples: build $(EXAMPLES)/.ready ## Run the examples, with models from Hugging Face (EXAMPLE= for one)
	$(EXAMPLES)/bin/pytest examples/$(EXAMPLE)
