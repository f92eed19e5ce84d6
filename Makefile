PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, every start of torch and Lightning takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint install libraries

demo: install
	$(BIN)/firstrun demo

test: install
	$(BIN)/pytest -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: libraries .venv/installed

libraries:
	@PYTHON=$(PYTHON) bash scripts/system-libraries.sh

.venv/installed: pyproject.toml | libraries
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
