# Environments for the integration tests of Python models. The interpreters come from conda-forge.
MICROMAMBA ?= micromamba

test-integration: $(DEPS)/mlserver/.ready $(DEPS)/python-oldest.tar.gz $(DEPS)/python-newest/.ready

$(DEPS)/mlserver/.ready: requirements/mlserver.txt | $(UV)
	$(call environment,$<,>=3.11$(COMMA)<3.13)

COMMA := ,

# $(call conda,PACKAGES) is the recipe of a FOLDER/.ready target.
define conda
	rm -rf $(@D)
	$(MICROMAMBA) create --quiet --yes --override-channels --channel conda-forge --prefix $(@D) $(1)
	touch $@
endef

$(DEPS)/python-oldest/.ready:
	$(call conda,python=3.10 numpy=1.26 conda-pack=0.9 'libblas=*=*netlib')

$(DEPS)/python-oldest.tar.gz: $(DEPS)/python-oldest/.ready
	$(<D)/bin/conda-pack --quiet --force --compress-level 1 --prefix $(<D) --output $@

$(DEPS)/python-newest/.ready:
	$(call conda,python=3.15 numpy=2 'libblas=*=*netlib')
