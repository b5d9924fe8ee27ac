PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN = $(VENV)/bin

.PHONY: demo test quick lint setup

demo: setup
	$(BIN)/python examples/demo.py

test: setup tests/node_modules/installed
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal $(TESTS)

# The tests that need no process, server or browser.
quick: setup
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal --quick $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/lint-imports service/layers.toml

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml scripts/install.sh
	sh scripts/install.sh $(PYTHON) $(VENV)
	touch $@

tests/node_modules/installed: tests/package.json
	cd tests && npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@
