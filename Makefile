PYTHON ?= $(shell python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
BIN := .venv/bin
PACKAGES := cli cluster core dataset features inference models results search

.PHONY: demo test test-all check gpu install path

demo: install
	$(BIN)/privtune reproduce mlp-grid --data demo --out runs/demo

PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

test: install
	$(PYTEST) -n 2 -m 'not system' $(ARGS)

# The system tests need more than `make install`. docs/architecture.md lists what. They spend
# much of their time waiting for servers, so more of them run at once than two cores would allow.
test-all: test
	$(PYTEST) -n 4 -m system $(ARGS)

check: install path
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/path && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p privtune
	$(BIN)/lint-imports --no-cache --no-logo

# With a Python that has torch, PyG, Pillow and pillow-heif already, it installs nothing:
# make gpu GPU_PYTHON=python
GPU_PYTHON ?= $(BIN)/python
GPU_TRAINER = PYTHONPATH=$(CURDIR)/build/path $(GPU_PYTHON) benchmarks/trainer.py --device cuda \
	--seeds 20 --plain-seeds 1
gpu: $(if $(filter $(BIN)/%,$(GPU_PYTHON)),install) path
	$(GPU_PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	PYTHONPATH=$(CURDIR)/build/path $(GPU_PYTHON) -m pytest -m cuda tests/models
	$(GPU_TRAINER) pixels
	for graphs in 0 1; do export PRIVTUNE_CUDA_GRAPHS=$$graphs; echo "PRIVTUNE_CUDA_GRAPHS=$$graphs"; \
		$(GPU_TRAINER) mlp-grid --target 200 && \
		$(GPU_TRAINER) tags-dropout --max-epochs 30 && \
		$(GPU_TRAINER) own-module --max-epochs 30 && \
		$(GPU_TRAINER) gnn-design --max-epochs 10 || exit; done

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
