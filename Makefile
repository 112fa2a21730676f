VENV ?= .venv
PYTHON ?= python3

.PHONY: demo test lint benchmark

demo: $(VENV)/.installed
	$(VENV)/bin/torch-rtf demo -o demo

test: $(VENV)/.installed
	$(VENV)/bin/pytest -q

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The peers' own pins are far wider than the few functions that are timed.
benchmark: $(VENV)/.installed
	$(VENV)/bin/pip install -q --no-deps -r benchmarks/peers.txt
	$(VENV)/bin/python -m benchmarks

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -e '.[dev]'
	touch $@
