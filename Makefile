# `make demo` and `make test` do all their own set-up, in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The extra that fits the driver and the cards: cuda12, cuda13, or nothing where there is no GPU.
CUDA_EXTRA = $(shell $(BIN)/python -c 'from cusolve_cli.doctor import cuda_extra; print(cuda_extra() or "")')

.PHONY: demo test lint reference clean

# The sample is so small that --device auto would keep it on the CPU.
demo: $(VENV)/.installed
	$(BIN)/cusolve svd sample_data/snapshots.h5 -o demo_results $(if $(CUDA_EXTRA),--device gpu)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto $(PYTEST_ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(VENV)/.installed
	$(BIN)/python docs/make_reference.py

clean:
	rm -rf $(VENV) build dist demo_results *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cusolve needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	touch $@

# A separate step, since only the installed package can ask the driver which extra fits it.
$(VENV)/.installed-cuda: $(VENV)/.installed
	$(if $(CUDA_EXTRA),$(BIN)/python -m pip install --disable-pip-version-check -e '.[$(CUDA_EXTRA)]')
	touch $@

$(VENV)/.installed-test $(VENV)/.installed-lint: $(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$*]'
	touch $@

demo test: $(VENV)/.installed-cuda
