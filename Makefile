PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile

# Without cached bytecode, every process that a test starts would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-imaging install lint test test-fast test-integration test-slow

demo: .venv/.base
	@$(BIN)/chartside demo

demo-imaging: .venv/.imaging
	@$(BIN)/chartside demo --imaging

install: .venv/.all

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The integration tests share one HAPI server, so they run in one process, beside the other slow tests.
test: .venv/.all lint test-fast
	@$(MAKE) --no-print-directory -j2 test-integration test-slow

test-integration: .venv/.all
	$(BIN)/pytest -q -m "server or imaging" tests/integration

test-slow: .venv/.all
	$(BIN)/pytest -q -m "server or imaging" --ignore tests/integration -p no:cacheprovider

# Each core already has a process, and numerical libraries' threads would only spin against one another.
test-fast: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto -m "not server and not imaging"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Chartside needs Python 3.11 or later. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(PIP) -e .
	@touch $@

.venv/.imaging: pyproject.toml | $(BIN)/python
	@echo "Installing torch and the other imaging libraries. With CUDA's, on Linux, they take several GB."
	$(PIP) -e ".[imaging]" pydicom-data
	@touch .venv/.base $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(PIP) -e ".[dev,datasets]"
	@touch .venv/.base $@

.venv/.all: pyproject.toml | $(BIN)/python
	$(PIP) -e ".[dev,datasets,imaging,train]"
	@touch .venv/.base .venv/.dev $@
