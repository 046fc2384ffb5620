PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint test-cluster speed scores

demo: $(VENV)/.core
	$(BIN)/python train.py dqn CartPole-v1

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-cluster: $(VENV)/.ray
	$(BIN)/pytest -q -m cluster

speed: $(VENV)/.mujoco
	$(BIN)/python benchmarks/speed.py --chart docs/images/speed.png

scores: $(VENV)/.mujoco
	PATH="$(abspath $(BIN)):$$PATH" bash benchmarks/scores.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.dev $(VENV)/.ray $(VENV)/.mujoco: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[dev,$*]'
	touch $@
