# Each target does its own set-up. Any recent python3 will do: uv finds or fetches the version in .python-version.
PYTHON ?= python3
VENV ?= .venv
UV ?= .uv/bin/uv
BIN := $(VENV)/bin
INSTALL := $(UV) pip install --python $(BIN)/python --compile-bytecode --constraint constraints.txt
CODE := surrogate_core dashboards notebooks tests benchmarks

.PHONY: demo install test lint test-simulators benchmarks fixtures lock

demo: install
	$(BIN)/surrogate demo $(ARGS)

install: $(VENV)/.installed

test: lint
	sh .ci/install-browser $(BIN)/python
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/lint-imports
	$(BIN)/mypy

# The real MadGraph, Geant4 and Pythia, from conda-forge: several GB.
test-simulators: $(VENV)/.installed-test
	for program in madgraph geant4 pythia; do $(BIN)/surrogate simulate --install $$program || exit 1; done
	$(BIN)/python -m pytest -m simulator $(ARGS)

benchmarks: $(VENV)/.installed-test $(VENV)/.installed-benchmarks
	$(BIN)/python benchmarks $(ARGS)

# The stored runs of tests/fixtures, for the current run format.
fixtures: install
	$(BIN)/python tests/fixtures/make.py

# Pin the latest release of every library.
lock: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --upgrade --no-annotate --python $$(cat .python-version) \
		--custom-compile-command 'make lock' --output-file constraints.txt

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.created: .python-version | $(UV)
	$(UV) venv --clear --seed $(VENV)
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt $(VENV)/.created
	$(INSTALL) --editable '.[all]'
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(INSTALL) --editable '.[all,$*]'
	touch $@
