PYTHON ?= python3
BIN := .venv/bin
# A process that was ended at the time limit is not replaced, since it would get the same test again.
PYTEST := $(BIN)/python -m pytest --dist loadgroup --max-worker-restart 0
ifeq ($(HYPOTHESIS_PROFILE),long)
PYTEST += --timeout 6000 --override-ini faulthandler_timeout=6060
endif
SOURCES := $(shell find src flows sql transforms -name '*.py' -o -name '*.sql' -o -name '*.toml' -o -path '*/template/*')

.PHONY: setup demo test test-slow test-s3 lint generate bench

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
	@echo "\n# The example project as a Prefect flow. Its server takes half a minute to start."
	$(BIN)/gridlake run examples/gridlake.toml --prefect
	@echo "\n# One job used the twins, and one SQL alone."
	$(BIN)/gridlake sql --lake examples/lake "from models.engines_agree"
	@echo "\n# Every intermediate table answers SQL. This is each cell's count of neighbours."
	$(BIN)/gridlake sql --lake examples/lake --grid \
		"select row, col, neighbours from peel.neighbour_counts where input like '%small%'"
	@echo "\n# The export is plain Parquet, which needs nothing of gridlake."
	@find examples/out -name '*.parquet' | sort
	$(BIN)/python -c "import polars; print(polars.read_parquet('examples/out/models/largest_patches.parquet'))"

test: setup
	$(PYTEST) --numprocesses 2 -m "not slow"

# One process more than two cores, because the tests of servers spend much time waiting.
test-slow: setup
	$(PYTEST) --numprocesses 3 -m slow

# The buckets' tests against a real S3 server. It needs micromamba.
test-s3: setup
	test -x .venv/minio/bin/minio || micromamba create --yes --quiet --prefix $(CURDIR)/.venv/minio \
		--override-channels --channel conda-forge minio-server
	MINIO=$(CURDIR)/.venv/minio/bin/minio $(BIN)/python -m pytest tests/project/test_buckets.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p gridlake -p benchmarks
	$(BIN)/lint-imports --no-cache
	$(BIN)/sqlfluff lint sql examples src/gridlake/cli/template

generate: setup
	$(BIN)/python -m gridlake.spec.builtin > build/compiled.json
	cat build/compiled.json > src/gridlake/spec/compiled.json
	$(BIN)/python -m gridlake.lake.template src/gridlake/lake/template.duckdb
	$(BIN)/python docs/generate.py

bench: setup
	$(BIN)/python -m benchmarks $(SECTIONS)
