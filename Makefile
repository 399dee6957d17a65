PYTHON ?= python3
BIN := .venv/bin
UV := $(shell command -v uv 2>/dev/null)
INSTALL := $(if $(UV),$(UV) pip install --python $(BIN)/python,$(BIN)/python -m pip install --no-compile) --constraint constraints.txt
# The tests of a file share their servers, so each file stays on one worker.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

export UV_PYTHON_DOWNLOADS := never
# The packages are installed without bytecode, and compiling them at every start would double its time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-engines test-agents test-containers benchmark lint dashboards constraints

run: .venv/.runtime
	$(BIN)/paceline serve $(ARGS)

# The quick suite. It downloads no model, and needs none of the tools of tests/stack.
test: .venv/.dev
	$(PYTEST) -m "not slow" $(ARGS)

# ARGS="-m slow" runs only what `make test` leaves out.
test-all: .venv/.dev
	$(PYTEST) $(ARGS)

# Each of ENGINES is installed and started in turn, unless it is given as NAME=URL. RECORD=1 renews the recordings.
ENGINES ?= llamacpp ollama vllm sglang vllm-vision
test-engines: .venv/.dev
	REAL_ENGINES="$(ENGINES)" $(BIN)/pytest tests/conformance tests/api/test_real_engines.py tests/stack/test_engine_flags.py --timeout 1800 $(ARGS)

# The real Claude Code, Codex and opencode. They need npm, and about 1.1 GB.
test-agents: .venv/.dev
	npm install --prefix tests/agents --no-package-lock --no-audit --no-fund
	AGENT_PROGRAMS=tests/agents/node_modules/.bin $(BIN)/pytest tests/agents $(ARGS)

# The real images on your Docker, in a Compose project of their own that is removed at the end.
# GRAFANA=off skips Grafana's tests.
test-containers: .venv/.dev
	$(BIN)/pytest tests/containers --timeout 1800 -ra $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Peers are compared if they are on PATH: see docs/performance.md.
benchmark: .venv/.dev
	for name in overhead routing overload scale scrape console restart steps fairness faults; do $(BIN)/python -m benchmarks.$$name || exit; done

dashboards: .venv/.dev
	$(BIN)/python -m dashboards

# Records the installed versions as the tested ones.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Paceline needs Python 3.11 or later: make PYTHON=python3.11")'
	$(if $(UV),$(UV) venv --seed --python $(PYTHON),$(PYTHON) -m venv) .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime
