# The console's tests, which drive two browsers from an environment of their own.
CONSOLE := $(DEPS)/console

.PHONY: test-console browsers

$(CONSOLE)/.ready: requirements/console.txt requirements/dev.txt requirements/run.txt | $(UV)
	$(call environment,$<)

browsers:
	{ command -v chromium && command -v firefox-esr; } >/dev/null || $(call debian,chromium firefox-esr fonts-dejavu-core)

test-integration: test-console

test-console: build browsers $(CONSOLE)/.ready $(DEPS)/programs/.ready ## Test /ui in Chromium and Firefox (SCREENSHOTS=DIR keeps pictures)
	$(CONSOLE)/bin/pytest $(addprefix test/integration/console/,page.py forms.py status.py openapi.py)
