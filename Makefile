# Each target installs what it needs into .venv first. Choose the interpreter with `make test PYTHON=python3.12`.
# ARGS goes to the target's program: `make demo ARGS=--usps`, `make benchmark ARGS=tiny`, `make test ARGS=tests/ops`.

ifeq ($(OS),Windows_NT)
PYTHON ?= python
RUN := .venv/Scripts/python
else
PYTHON ?= python3
RUN := .venv/bin/python
endif

.PHONY: demo test lint docs benchmark

demo: .venv/installed-sklearn
	$(RUN) examples/digits.py $(ARGS)

test: .venv/installed-dev
	$(RUN) -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

docs: .venv/installed-docs
	$(RUN) -m mkdocs build --strict

benchmark: .venv/installed-benchmarks
	$(RUN) -m benchmarks $(ARGS)

.venv/created:
	$(PYTHON) -m venv .venv
	touch $@

# One marker for each extra of pyproject.toml that has been installed.
.venv/installed-%: pyproject.toml .venv/created
	$(RUN) -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
