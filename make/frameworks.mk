# The tests of the pytorch, tensorflow and fil backends. Each framework makes its own test models
# and the answers to expect, so pytest runs in the environment that has them.
FRAMEWORKS := $(DEPS)/frameworks

.PHONY: test-frameworks test-frameworks-briefly lint-backends

# Compiling all of these packages to bytecode would take longer than the tests.
$(FRAMEWORKS)/.ready: requirements/frameworks.txt requirements/dev.txt | $(UV)
	$(UV) venv --quiet --clear --python '>=3.11' $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python -r $<
	@# Today's XGBoost can no longer write its old binary format.
	$(UV) pip install --quiet --python $(@D)/bin/python --no-deps --target $(@D)/old-xgboost xgboost-cpu==2.1.4
	touch $@

test-frameworks: build $(FRAMEWORKS)/.ready ## Test the pytorch, tensorflow and fil backends with the real frameworks
	$(FRAMEWORKS)/bin/pytest test/frameworks

# CI has time for one case of each framework, alone and in an ensemble.
test-integration: test-frameworks-briefly
test-frameworks-briefly: build $(FRAMEWORKS)/.ready
	$(FRAMEWORKS)/bin/pytest test/frameworks -k ensemble

# With no ROWS, the benchmark runs them all.
bench: $(if $(filter torch trees,$(or $(ROWS),trees)),$(FRAMEWORKS)/.ready)

# To mypy every model.py is the same module, so each backend is checked by itself.
lint: lint-backends
lint-backends: $(DEV)/.ready
	set -e; for folder in backend/python/worker/shipped_backends/*/; do \
		MYPYPATH=$$folder $(DEV)/bin/mypy $$folder*.py; done
