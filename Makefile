# Each target makes its own virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# What the two other hosts are tested on: the repairs, the plain path, and training and testing through the runner.
HOST_TESTS := tests/host tests/weights/test_load_model.py tests/models/test_backbones.py tests/models/test_losses.py \
	tests/models/test_prediction.py tests/layers/test_routes.py tests/ops/test_large_maps.py tests/engine/test_training.py tests/engine/test_testing.py
OUR_NEEDS := ftfy regex timm imagecodecs filelock scipy matplotlib platformdirs safetensors tqdm pytest

.PHONY: demo test lint benchmark test-torch21 test-onedl

demo: $(VENV)/installed
	$(BIN)/mswin demo --out work_dirs/demo

test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/run.py

$(VENV)/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install -e ".[dev]"
	touch $@

test-torch21: HOST := torch==2.1.2 torchvision==0.16.2 "numpy<2" "setuptools<82" mmsegmentation==1.2.2 mmcv-lite==2.1.0 mmengine==0.10.7
test-onedl: HOST := torch torchvision onedl-mmsegmentation onedl-mmcv onedl-mmengine
test-torch21 test-onedl:
	$(PYTHON) -m venv .venv-$@
	.venv-$@/bin/pip install $(HOST) $(OUR_NEEDS)
	.venv-$@/bin/pip install --no-deps -e .
	OMP_NUM_THREADS=1 .venv-$@/bin/pytest -q $(HOST_TESTS)
