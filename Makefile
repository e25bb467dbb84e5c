# Every target sets up what it needs. The machine must have Python 3.10 or later, and Java.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed
OLDEST := $(VENV)-oldest
NEWEST := $(VENV)-newest
PLATFORMS := test-local test-connect test-cluster test-oldest test-newest test-s3 test-install
export PATH := $(BIN):$(PATH)

.PHONY: help demo test test-locked lint format bench install lock python java test-platforms $(PLATFORMS)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-15s %s\n", $$1, $$2}' Makefile

demo: java install ## Run every method on real flights, beside the exact answers
	@"$(BIN)/rds-spark" demo $(ARGS)

test: test-locked $(if $(ARGS),,test-oldest) ## Run test-locked, and without ARGS test-oldest too

test-locked: java lint ## Run the linters, the doctests and the tests; ARGS go to pytest
	"$(BIN)/python" -m pytest $(or $(ARGS),--numprocesses=2 --dist=loadfile)

test-platforms: $(PLATFORMS) ## Run every feature on each platform: the seven targets below

test-local: java install ## ... in local mode, with ANSI mode off; and the rarer histories of Delta tables
	"$(BIN)/python" -m pytest tests/platforms --full --modes=ansi-off $(ARGS)
	"$(BIN)/python" -m pytest tests/sketches/incremental --full $(ARGS)

test-connect: java install ## ... through Spark Connect, also with caches, checkpoints and settings refused
	"$(BIN)/python" tests/platforms/hosts.py connect tests/platforms --full --modes=ansi-on,refusing $(ARGS)

test-cluster: java install ## ... on separate executors, shipped by --py-files, and with faults
	"$(BIN)/python" tests/platforms/hosts.py cluster tests/platforms --full --modes=ansi-on $(ARGS)

test-oldest: java $(OLDEST)/.installed ## ... on the oldest supported Spark and libraries
	PATH="$(abspath $(OLDEST))/bin:$$PATH" python -m pytest tests/platforms --full --modes=ansi-on \
		--ignore=tests/platforms/test_schedules.py $(ARGS)

# The tour needs no Unity Catalog client, which mirrors get late, so its jars are left out, in a cache apart.
test-newest: export XDG_CACHE_HOME := $(abspath $(NEWEST))/cache
test-newest: java $(NEWEST)/.installed ## ... on the newest Spark and Delta
	PATH="$(abspath $(NEWEST))/bin:$$PATH" python -c "from rds_spark.pipelines.delta_jars import delta_jars; \
		delta_jars({'spark.jars.excludes': 'io.unitycatalog:*'})"
	PATH="$(abspath $(NEWEST))/bin:$$PATH" python -m pytest tests/platforms --full --modes=ansi-on $(ARGS)

test-s3: java install ## ... on an S3 server, which is also the default file system
	"$(BIN)/python" -m pytest tests/s3/test_s3.py $(ARGS)

test-install: java install ## ... installed by pip from the folder, a wheel and a git URL
	"$(BIN)/python" -m pytest tests/platforms/test_install.py --install $(ARGS)

lint: install ## Check style, types and the direction of imports
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

format: install ## Rewrite the code in the project's style
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

bench: java install ## Time each method against its peer; ARGS=--help lists the options
	"$(BIN)/python" -m benchmarks $(ARGS)

install: $(INSTALLED) ## Create the environment in VENV, or bring it up to date

lock: install ## Lock the versions again after a change to setup.cfg; ARGS=--upgrade takes the newest
	"$(BIN)/uv" pip compile setup.cfg --all-extras --universal --python-version 3.10 --no-annotate \
		--custom-compile-command "make lock" --quiet --output-file requirements.lock $(ARGS)

$(INSTALLED): requirements.lock setup.cfg | python
	@echo "Installing the locked packages into $(VENV). The first time, this takes a few minutes." >&2
	@test -x "$(BIN)/pip" || $(PYTHON) -m venv "$(VENV)"
	@"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --use-pep517 --no-deps \
		--requirement requirements.lock --editable .
	@touch "$@"

$(OLDEST)/.installed: INTERPRETER := >=3.10,<3.12
$(NEWEST)/.installed: INTERPRETER := $(BIN)/python
$(OLDEST)/.installed $(NEWEST)/.installed: $(VENV)-%/.installed: tests/platforms/%.txt setup.cfg | $(INSTALLED)
	@"$(BIN)/uv" venv --quiet --allow-existing --python "$(INTERPRETER)" "$(@D)"
	@"$(BIN)/uv" pip install --quiet --python "$(@D)" --requirement $< --editable .
	@touch "$@"

python:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 10))" 2>/dev/null || \
		{ echo "Install Python 3.10 or later, or name one: make PYTHON=python3.12" >&2; exit 1; }

java: python
	@$(PYTHON) -m rds_spark.pipelines.java
