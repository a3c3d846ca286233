PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses 2 --dist worksteal
READY := .venv/.ready

.PHONY: demo test test-fast lint setup benchmark

demo: $(READY)
	$(BIN)/python main.py --dataset fashion-mnist-mini --epoch 10

test: $(READY)
	$(PYTEST)
	KERAS_BACKEND=jax $(PYTEST) -m both_backends $$(grep -rl both_backends tests --include 'test_*.py')

test-fast: $(READY)
	$(PYTEST) -m "not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

benchmark: $(READY)
	$(BIN)/python -m utils.benchmark

setup: $(READY)

$(READY): requirements.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	touch $@
