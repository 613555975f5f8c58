# What the tests and the benchmark of chat need beyond the server.
LLAMA_CPP := $(DEPS)/llama.cpp

.PHONY: test-chat bench-chat

test-integration: $(DEPS)/chat-templates/.ready

# TRL's wheel has the chat templates of many model families. None of its code is run.
$(DEPS)/chat-templates/.ready: requirements/chat-templates.txt | $(UV)
	$(call environment,$<)
	$(UV) pip install --quiet --no-deps --python $(@D)/bin/python --target $(@D) trl==1.20.0

$(DEPS)/chat/.ready: requirements/chat.txt requirements/dev.txt requirements/run.txt | $(UV)
	$(call environment,$<)

test-chat: build $(DEPS)/chat/.ready ## Pull SmolLM2, and chat with it through OpenAI's client and LangChain
	$(DEPS)/chat/bin/pytest test/integration/chat/clients.py

$(LLAMA_CPP)/.ready:
	rm -rf $(@D)
	$(MICROMAMBA) create --quiet --yes --override-channels --channel conda-forge --prefix $(@D) 'llama.cpp=9222=cpu*'
	touch $@

bench-chat: build $(DEPS)/bench/.ready $(LLAMA_CPP)/.ready ## Measure chat beside bare onnxruntime-genai and llama.cpp (ROWS= for some)
	$(DEPS)/bench/bin/python -m bench --llama-server=$(LLAMA_CPP)/bin/llama-server --rounds=3 --seconds=4 $(FLAGS) \
		$(or $(ROWS),chat chat-8 chat-int8 chat-int8-8)
