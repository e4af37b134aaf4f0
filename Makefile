# Short names for the tasks of run.py: `make test PYTHON=python3.13 ARGS=tests/ops`.

PYTHON ?= python3

.PHONY: demo test lint docs benchmark
demo test lint docs benchmark:
	$(PYTHON) run.py $@ $(ARGS)
