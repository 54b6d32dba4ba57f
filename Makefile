PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python .ci/install.py
# Each core already has a process, and numerical libraries' threads would only spin against one another.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q
SHARED_OUT := -n 3 --dist loadgroup --no-loadscope-reorder

# Without cached bytecode, every process that a test starts would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-imaging install lint test test-all test-fast test-slow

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

test: .venv/.all lint test-all

# Many tests wait on servers, so three processes suit two cores. tests/conftest.py shares the tests out.
test-all: .venv/.all
	$(PYTEST) $(SHARED_OUT) --durations 15

test-slow: .venv/.all
	$(PYTEST) $(SHARED_OUT) -m "server or service or imaging"

test-fast: .venv/.dev
	$(PYTEST) -n auto --dist worksteal -m "not (server or service or imaging)"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Chartside needs Python 3.11 or later. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	@echo "Installing Chartside into .venv."
	@$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	@$(INSTALL) -e .
	@touch $@

.venv/.imaging: pyproject.toml | $(BIN)/python
	@echo "Installing torch and the other imaging libraries. With CUDA's, on Linux, they take several GB."
	$(INSTALL) -e ".[imaging]" pydicom-data
	@touch .venv/.base $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e ".[dev,datasets]"
	@touch .venv/.base $@

.venv/.all: pyproject.toml | $(BIN)/python
	$(INSTALL) -e ".[dev,datasets,imaging,train]"
	@touch .venv/.base .venv/.dev $@
