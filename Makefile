PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find src flows sql transforms -name '*.py' -o -name '*.sql')

.PHONY: setup demo test lint docs bench

setup: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

# The install is a tree of links under build/, so a new source file needs a new install.
.venv/installed: pyproject.toml constraints.txt $(SOURCES) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --group dev --reinstall-package gridlake --editable ".[all]"
	$(BIN)/python -m compileall -q build
	touch $@

demo: setup
	$(BIN)/gridlake run examples/gridlake.toml
	$(BIN)/gridlake sql --lake examples/lake \
		"select input, round, removed, remaining from peel.rounds where input like '%small%'"

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p gridlake -p benchmarks
	$(BIN)/sqlfluff lint sql

docs: setup
	$(BIN)/python docs/tables.py > docs/tables.md

bench: setup
	$(BIN)/python -m benchmarks $(SECTIONS)
