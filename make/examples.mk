# The examples and their tests, which download public models.
EXAMPLES := $(DEPS)/examples

# Examples share a Python environment where their pins agree. A test names its own in ENVIRONMENT.
LIGHT_EXAMPLES := embeddings repeat search
EXPORT_EXAMPLES := entities generate sentiment
LONE_EXAMPLES := pytriton speech
ALL_EXAMPLES := $(LIGHT_EXAMPLES) $(EXPORT_EXAMPLES) $(LONE_EXAMPLES)

example_pins = $(patsubst %,examples/%/requirements.txt,$(1))
example_environment = $(EXAMPLES)$(if $(filter $(1),$(EXPORT_EXAMPLES)),-export)$(if $(filter $(1),$(LONE_EXAMPLES)),-$(1))
example_environments = $(foreach name,$(1),$(call example_environment,$(name))/.ready)

.PHONY: example test-examples

$(EXAMPLES)/.ready: requirements/dev.txt requirements/run.txt $(call example_pins,$(LIGHT_EXAMPLES)) | $(UV)
	$(call environment,$< $(addprefix -r ,$(call example_pins,$(LIGHT_EXAMPLES))))

$(EXAMPLES)-export/.ready: examples/export.txt $(call example_pins,$(EXPORT_EXAMPLES)) | $(UV)
	$(call environment,$< $(addprefix -r ,$(call example_pins,$(EXPORT_EXAMPLES))))

$(call example_environments,$(LONE_EXAMPLES)): $(EXAMPLES)-%/.ready: examples/%/requirements.txt | $(UV)
	$(call environment,$<,>=3.11$(COMMA)<3.13)

ifneq ($(filter-out $(ALL_EXAMPLES),$(EXAMPLE)),)
$(error EXAMPLE is "$(EXAMPLE)"; expected one of: $(ALL_EXAMPLES))
endif

example: build $(call example_environments,$(or $(EXAMPLE),repeat)) ## Prepare, serve and call one example (EXAMPLE=)
	$(call example_environment,$(EXAMPLE))/bin/python examples/run.py $(or $(EXAMPLE),repeat)

test-examples: build $(EXAMPLES)/.ready $(call example_environments,$(or $(EXAMPLE),$(ALL_EXAMPLES))) ## Test the examples, with models from Hugging Face (EXAMPLE= for one)
	$(EXAMPLES)/bin/pytest examples/$(EXAMPLE)
