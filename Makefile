VENV ?= .venv
PYTHON ?= python3

.PHONY: demo test test-ray lint benchmark

demo: $(VENV)/.installed
	$(VENV)/bin/torch-rtf demo -o demo

# Most tests are too small for threads, so two processes are faster.
test: $(VENV)/.installed
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest -q -n 2 --dist loadfile

# Ray's pins clash with joblib's, so it goes into an environment that lies over the other.
test-ray: $(VENV)/.installed
	$(VENV)/bin/python -m venv --without-pip $(VENV)/ray
	packages=$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])'); \
	echo "import site; site.addsitedir('$$packages')" > $$(echo $(VENV)/ray/lib/*/site-packages)/base.pth
	$(VENV)/ray/bin/python -m pip install -q --no-warn-conflicts hydra-ray-launcher
	$(VENV)/ray/bin/python -m pytest -q tests/cli/test_evaluate.py -k 'launcher and ray'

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
