PYTHON ?= python3
BIN := .venv/bin
UV := $(shell command -v uv 2>/dev/null)
INSTALL := $(if $(UV),$(UV) pip install --python $(BIN)/python,$(BIN)/python -m pip install --no-compile) --constraint constraints.txt

export UV_PYTHON_DOWNLOADS := never
# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-engines benchmark lint dashboards constraints

run: .venv/.runtime
	$(BIN)/paceline serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# Each of ENGINES is installed and started in turn, unless it is given as NAME=URL. RECORD=1 renews the recordings.
ENGINES ?= llamacpp vllm sglang vllm-vision
test-engines: .venv/.dev
	REAL_ENGINES="$(ENGINES)" $(BIN)/pytest tests/conformance tests/api/test_real_engines.py tests/stack/test_engine_flags.py --timeout 1800 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Peers are compared if they are on PATH: see docs/performance.md.
benchmark: .venv/.dev
	for name in overhead routing overload scale faults; do $(BIN)/python -m benchmarks.$$name || exit; done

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
