# The console's tests, which drive Chromium from an environment of their own.
CONSOLE := $(DEPS)/console

.PHONY: test-console chromium

$(CONSOLE)/.ready: requirements/console.txt requirements/dev.txt requirements/run.txt | $(UV)
	$(call environment,$<)

chromium:
	command -v chromium >/dev/null || $(call debian,chromium fonts-dejavu-core)

test-integration: test-console

test-console: build chromium $(CONSOLE)/.ready ## Test /ui in Chromium (SCREENSHOTS=DIR keeps pictures)
	$(CONSOLE)/bin/pytest test/integration/console/page.py test/integration/console/openapi.py
