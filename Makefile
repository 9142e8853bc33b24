# Each target sets up what it needs in .venv. Only Python 3.11 or later and make are needed.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo demo-console test test-all lint bench opensearch image wheel constraints clean

demo: .venv/.core
	$(BIN)/python -m crawler run --demo
	@echo "To watch a job in the browser: make demo-console"

demo-console: .venv/.core
	$(BIN)/python -m crawler run --demo --rate 1/s --console 8080

test: .venv/.test
	$(BIN)/python -m pytest -n 4 -m "not external"

test-all: .venv/.test .venv/.dask .venv/.external
	$(BIN)/python -m pytest -n 3 --dist loadfile $(PYTEST_ARGS)

lint: .venv/.lint .venv/.dask
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench .venv/.dask
	$(BIN)/python -m benchmarks $(SUITES)

opensearch: .venv/.test .venv/.bench
	$(BIN)/python -m pytest tests/services/test_opensearch.py
	$(BIN)/python -m benchmarks engines --only OpenSearch

image: .venv/.test .venv/.external
	$(BIN)/python -m pytest -s tests/container

wheel: .venv/.lint
	.ci/wheel $(PYTHON)

constraints: .venv/.core
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

clean:
	rm -rf .venv .cache dist

.venv/.core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("crawler needs Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	@touch $@

# An extra of pyproject.toml.
.venv/.%: .venv/.core
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[$*]'
	@touch $@
