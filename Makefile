PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# pip takes minutes to compile every module. Python compiles those that are used, if it may.
NO_COMPILE = $(if $(PYTHONDONTWRITEBYTECODE),,--no-compile)
INSTALL = $(BIN)/pip install --quiet $(NO_COMPILE) --constraint constraints.txt --editable
SPEC ?= pooling
WORKERS ?= auto
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist worksteal

.PHONY: sweep report check test-fast test test-full lint setup

sweep: setup  ## the main job; add flags with ARGS="--data-dir data"
	$(BIN)/orchestrate sweep search_spaces/pooling.yaml $(ARGS)

report: setup  ## rebuilds reports/$(SPEC) from search_spaces/$(SPEC).yaml, never from the sample
	$(BIN)/orchestrate sweep search_spaces/$(SPEC).yaml --set offline=null $(ARGS)
	rm -rf reports/$(SPEC)
	$(BIN)/orchestrate report runs/$(notdir $(SPEC)) --to reports/$(SPEC) --no-texts --no-links
	cd reports/$(SPEC) && rm -f report.html report.tex trials.csv plots/*.pdf plots/*.narrow.png plots/.drawn.json

check: lint test-fast  ## before each commit

test-fast: setup
	$(PYTEST) -m 'not slow and not full' $(ARGS)

test: setup  ## also the tests that start Ray or a server, or take seconds
	$(PYTEST) $(ARGS)

test-full: setup  ## also the tests that need a browser, LaTeX, S3 or many kills
	$(INSTALL) '.[dev,full]'
	$(PYTEST) -m '' $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) '.[dev]'
	touch $@
