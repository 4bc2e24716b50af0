# Needs only Python 3.11 or later. Each target makes the environment that it uses.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Cluster tests mostly wait, so they overlap well even on two cores.
JOBS ?= 4
TESTS ?= not slow

.PHONY: demo test test-all lint chaos bench

demo: $(VENV)/base
	$(BIN)/python examples/demo.py

# Tests start hundreds of processes, some as a user who cannot write bytecode here.
test: $(VENV)/dev
	$(BIN)/python -m compileall -q pilotage
	$(BIN)/pytest -n $(JOBS) --dist worksteal -m "$(TESTS)" $(PYTEST_ARGS)

test-all:
	$(MAKE) test TESTS=

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(VENV)/dev
	$(BIN)/python -m tests.chaos $(CHAOS_ARGS)

bench: $(VENV)/dev
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
