PYTHON ?= $(shell python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
BIN := .venv/bin
PACKAGES := cli cluster core dataset features inference models results search

.PHONY: demo test test-all check kernels gpu install path

demo: install
	$(BIN)/privtune reproduce mlp-grid --data demo --out runs/demo

PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: install
	$(PYTEST) -m 'not system' $(ARGS)

# The system tests need more than `make install`. docs/architecture.md lists what.
test-all: test
	$(PYTEST) -m system $(ARGS)

check: install path
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/path && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p privtune
	$(BIN)/lint-imports --no-cache --no-logo

# Compiles the GPU's kernel, which needs no GPU.
kernels: install
	TRITON_INTERPRET=0 $(BIN)/python benchmarks/compile_kernel.py

# With a Python that has torch, torchvision, PyG, Pillow and pillow-heif already, it installs nothing:
# make gpu GPU_PYTHON=python
GPU_PYTHON ?= $(BIN)/python
GPU_RUN = PYTHONPATH=$(CURDIR)/build/path $(GPU_PYTHON)
GPU_TRAINER = $(GPU_RUN) benchmarks/trainer.py --device cuda --plain-seeds 1 --vmap-seeds 0
gpu: $(if $(filter $(BIN)/%,$(GPU_PYTHON)),install) path
	$(GPU_PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	$(GPU_RUN) -m pytest -m cuda tests/models
	$(GPU_TRAINER) mlp-grid --target 300 --cores-target 5
	$(GPU_TRAINER) gnn-design --max-epochs 20 --target 20
	$(GPU_TRAINER) ga-mlp-variants --max-epochs 30
	$(GPU_TRAINER) tags-dropout --max-epochs 30
	$(GPU_TRAINER) own-module --max-epochs 30
	$(GPU_TRAINER) pixels
	$(GPU_RUN) benchmarks/read_ahead.py

# The source as a package called privtune, for tools that cannot follow an editable install.
path:
	@mkdir -p build/path && rm -rf build/path/privtune && mkdir build/path/privtune
	@ln -s $(PACKAGES:%=../../../%) build/path/privtune

install: .venv/dependencies

.venv/dependencies: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo 'Installing into .venv. This takes a few minutes.'
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@
