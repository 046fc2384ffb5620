PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PIP ?= $(BIN)/pip
PAGE := examples/browser

.PHONY: demo test lint test-cluster browser test-browser speed scores

demo: $(VENV)/.core
	$(BIN)/python train.py dqn CartPole-v1

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-cluster: $(VENV)/.ray
	$(BIN)/pytest -q -m cluster

browser: $(PAGE)/policy.onnx $(PAGE)/node_modules
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory $(PAGE)

test-browser: $(VENV)/.browser $(PAGE)/node_modules
	[ -n "$$CHROMIUM" ] || command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/playwright install --only-shell chromium
	$(BIN)/pytest -q -m browser tests/test_browser.py

speed: $(VENV)/.mujoco
	$(BIN)/python benchmarks/speed.py --chart docs/images/speed.png $(OPTIONS)

scores: $(VENV)/.mujoco $(VENV)/.box2d
	PATH="$(abspath $(BIN)):$$PATH" bash benchmarks/scores.sh

$(PAGE)/policy.onnx: savedmodels/dqn-cartpole/1/saved_model.pb $(VENV)/.onnx
	$(BIN)/python -c 'from pathlib import Path; from tfrl.saving.convert import convert; convert(Path("$(<D)"), Path("$@"))'

$(PAGE)/node_modules: $(PAGE)/package.json
	cd $(PAGE) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.cfg | $(BIN)/python
	$(PIP) install --quiet -e .
	touch $@

$(VENV)/.dev $(VENV)/.ray $(VENV)/.mujoco $(VENV)/.box2d $(VENV)/.onnx: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(PIP) install --quiet -e '.[dev,$*]'
	touch $@

$(VENV)/.browser: $(VENV)/.onnx
	$(PIP) install --quiet 'playwright>=1.66,<2'
	touch $@
