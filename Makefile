PYTHON ?= python3
VENV ?= .venv
ifneq ($(filter docs,$(MAKECMDGOALS)),)
EXTRAS ?= test,docs
endif
EXTRAS ?= test
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(EXTRAS)
LOG := $(VENV)/install.log
# Follows a command, to show its output only if it fails.
LOGGED := >$(LOG) 2>&1 || { cat $(LOG); exit 1; }

.PHONY: build demo test lint docs clean

build: $(INSTALLED)
	@$(BIN)/python setup.py --quiet build_ext --inplace
	@$(BIN)/python -m compileall -q trfkit

demo: build
	@$(BIN)/trfkit demo

# Each core already has a worker, so BLAS's own threads would only compete with them.
test: build
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

clean:
	rm -rf build trfkit.egg-info trfkit/_native/*.so

$(BIN)/python:
	@$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/python
	@echo "Building trfkit in $(VENV). The first time takes a minute or two."
	@$(BIN)/python -m pip install "setuptools>=77.0.3" "Cython>=3.1" $(LOGGED)
	@$(BIN)/python -m pip install --no-build-isolation --editable ".[$(EXTRAS)]" $(LOGGED)
	@touch $@
