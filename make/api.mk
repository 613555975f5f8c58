# The check that exported Go names stay compatible with the latest release.
.PHONY: lint-api

TOOL_apidiff := golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
MODULE := github.com/nerite-server/nerite

lint: lint-api

# The release is the commit that last changed make/release.
lint-api: $(TOOLS)/apidiff
	@set -e; commit=$$(git log -1 --format=%H -- make/release); released=$(DEPS)/api/$${commit:?needs the git history}; \
	if [ ! -f $$released.api ]; then \
		mkdir -p $$released; git archive $$commit | tar -x -C $$released; \
		(cd $$released && $(TOOLS)/apidiff -m -w $$released.api $(MODULE)); rm -rf $$released; \
	fi; \
	breaks=$$($(TOOLS)/apidiff -m -incompatible $$released.api $(MODULE) 2>$(DEPS)/api/log) || { cat $(DEPS)/api/log; exit 1; }; \
	if [ -n "$$breaks" ]; then echo "Incompatible with release $$(cat make/release):"; echo "$$breaks"; exit 1; fi
