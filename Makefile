PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs oldest

demo: .venv/installed
	$(BIN)/logicnet demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist loadscope

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The site, in build/site. A broken link or a page outside the navigation is an error.
docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --builder html docs build/site

docs/tutorial.ipynb: docs/tutorial.md .venv/installed-dev
	$(BIN)/jupytext --to ipynb --update --output $@ $<

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# Dependency groups need pip 25.1.
.venv/installed-dev: .venv/installed
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable ".[transformers,graphs,wavelets,onnx]" --group dev
	touch $@

# uv can pick the lowest version of each direct dependency, which pip cannot. The tools are taken at their latest.
oldest: .venv/installed
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/oldest
	$(BIN)/uv pip install --quiet --python build/oldest --resolution lowest-direct --editable ".[transformers,graphs,wavelets]"
	$(BIN)/uv pip install --quiet --python build/oldest --group test
	OMP_NUM_THREADS=1 build/oldest/bin/pytest --quiet --numprocesses 2 --dist loadscope
