PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(EXTRAS)

.PHONY: build demo test lint sanitize packages cross clean

build: $(INSTALLED)
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m compileall -q trfkit

demo: build
	$(BIN)/trfkit demo

# Each core already has a worker, so BLAS's own threads would only compete with them.
test: build
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sanitize packages cross:
	.ci/$@

clean:
	rm -rf build trfkit.egg-info trfkit/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Building first, in build/, lets the install and every later `make` reuse the objects.
$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade pip "setuptools>=77" "Cython>=3.0"
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable ".[$(EXTRAS)]"
	touch $@
