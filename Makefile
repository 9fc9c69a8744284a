# make run STRATEGY=prune [MODEL=…] [TASKS=…] [WINDOW=…] [EXPERIMENT=…] [ARGS="…"]
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CLI := $(BIN)/context-trials

# Each value reaches the command as one word, whatever it holds. ARGS is read by the shell.
quote = '$(subst ','\'',$(1))'
setting = $(if $(2),$(call quote,$(1)=$(2)))
OVERRIDES = $(call setting,experiment,$(EXPERIMENT)) $(call setting,strategy,$(STRATEGY)) \
	$(call setting,model,$(MODEL)) $(call setting,tasks,$(TASKS)) $(call setting,window,$(WINDOW)) $(ARGS)
# With nothing chosen but a strategy, `make run` is a first look: it must be over in minutes on a slow CPU.
FIRST_LOOK = $(if $(MODEL)$(TASKS)$(EXPERIMENT)$(ARGS),, \
	'tasks.ids=[told-1,gone-1]' model.flash_attention=true out=results/scratch/first-look)

# Check the settings, install only the extras that they need, and run. Nothing is echoed: ARGS may hold a key.
define run
@extras=$$($(CLI) run --show-extras $(1)) && for extra in $$extras; do \
	$(MAKE) --no-print-directory -s $(VENV)/.$$extra || exit; done
@$(CLI) run $(strip $(1))
endef

.PHONY: run compare rot report publish notebooks test test-slow test-local lint bench native lock
run: $(VENV)/.base
	$(call run,$(OVERRIDES) $(FIRST_LOOK))

compare: $(VENV)/.base
	$(call run,experiment=compare $(OVERRIDES))

rot: RUN ?= results/scratch/rot
rot: $(VENV)/.base
	$(call run,experiment=rot $(if $(MODEL),tasks.length=auto) $(call setting,out,$(RUN)) $(OVERRIDES))
	@$(if $(findstring dry_run=true,$(ARGS)),,$(CLI) report $(call quote,$(or $(patsubst out=%,%,$(filter out=%,$(ARGS))),$(RUN))))

# By default, the scratch run that was written to last.
report: RUN ?= $(shell ls -t results/scratch/*/episodes.jsonl 2>/dev/null | sed -n '1s|/episodes.jsonl$$||p')
report: $(VENV)/.base
	$(CLI) report $(call quote,$(or $(RUN),results/workday-smollm2)) $(ARGS)

# With no RUN, it checks what is published.
publish: $(VENV)/.base
	$(CLI) publish $(if $(RUN),$(call quote,$(RUN))) $(ARGS)

notebooks: $(VENV)/.dev
	$(BIN)/pytest tests/project/test_notebooks.py

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 -m 'not local and not slow' $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -n 2 -m 'slow and not local' $(ARGS)

test-local: $(VENV)/.dev $(VENV)/.local
	$(BIN)/pytest -m local $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache

bench: $(VENV)/.base
	$(BIN)/python benchmarks/overhead.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("Python 3.11 to 3.13 is needed: pass PYTHON=…")'
	$(PYTHON) -m venv $(VENV)

# pip installs uv, at the version in the lock, and uv installs the rest.
$(BIN)/uv: | $(BIN)/python
	@sed -n '/^uv==/,/[^\\]$$/p' requirements/base.txt > $(VENV)/uv.txt
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --require-hashes -r $(VENV)/uv.txt

INSTALL = $(BIN)/uv pip install --quiet --no-deps --compile-bytecode --python

$(VENV)/.base: requirements/base.txt pyproject.toml setup.py | $(BIN)/uv
	@echo "Installing into $(VENV). This happens once."
	@$(INSTALL) $(VENV) --require-hashes -r $<
	@$(INSTALL) $(VENV) --editable .
	@touch $@

$(VENV)/.%: requirements/%.txt $(VENV)/.base
	@echo "Installing the $* extra. This happens once."
	@$(INSTALL) $(VENV) --require-hashes -r $<
	@touch $@

# The local model's engine, compiled for this processor. The two parts left out need Rust and a download.
native: $(VENV)/.local
	@echo "Building llama.cpp. This takes about 15 minutes on two cores, and needs CMake and a C++ compiler."
	@CMAKE_ARGS="-DLLAMA_LLGUIDANCE=OFF -DLLAMA_BUILD_BORINGSSL=OFF $(CMAKE_ARGS)" $(INSTALL) $(VENV) --no-cache \
		--require-hashes -r requirements/local.txt --no-binary xllamacpp --reinstall-package xllamacpp

# One resolution for everything, then each extra's own packages at those versions.
COMPILE = $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate
lock: | $(BIN)/uv
	cat $(patsubst %,requirements/%.txt,base $(EXTRAS)) | grep -v -e --hash | sed 's/ \\$$//' > $(VENV)/all.txt
	$(COMPILE) --all-extras -o $(VENV)/all.txt $(ARGS)
	$(COMPILE) --generate-hashes -c $(VENV)/all.txt > requirements/base.txt
	for extra in $(EXTRAS); do $(COMPILE) --generate-hashes -c $(VENV)/all.txt --extra $$extra \
		$$(sed -n 's/^\([a-z0-9-]*\)==[^;]*$$/--no-emit-package \1/p' requirements/base.txt) \
		> requirements/$$extra.txt; done
EXTRAS = local hub swebench docker ray langchain strands notebooks dev
