PYTHON ?= $(shell python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
BIN := .venv/bin
PACKAGES := cli cluster core dataset features inference models results search
SOURCES := $(sort $(shell find $(PACKAGES) -type f -not -path '*/__pycache__/*'))

.PHONY: demo test test-all check gpu install

demo: install
	$(BIN)/privtune reproduce mlp-grid --data demo --out runs/demo

PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: install
	$(PYTEST) -m 'not system' $(ARGS)

# The system tests need more than `make install`. docs/architecture.md lists what.
test-all: test
	$(PYTEST) -m system $(ARGS)

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$$(echo build/__editable__*) $(BIN)/mypy -p privtune
	$(BIN)/lint-imports --no-cache --no-logo

# With a Python that has torch, PyG, Pillow and pillow-heif already, it installs nothing:
# make gpu GPU_PYTHON=python
GPU_PYTHON ?= $(BIN)/python
GPU_TRAINER = PYTHONPATH=$(CURDIR)/build/path $(GPU_PYTHON) benchmarks/trainer.py --device cuda \
	--seeds 20 --plain-seeds 1
gpu: $(if $(filter $(BIN)/%,$(GPU_PYTHON)),install)
	mkdir -p build/path && ln -sfn ../.. build/path/privtune
	$(GPU_PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	PYTHONPATH=$(CURDIR)/build/path $(GPU_PYTHON) -m pytest -m cuda tests/models
	$(GPU_TRAINER) pixels
	for graphs in 0 1; do export PRIVTUNE_CUDA_GRAPHS=$$graphs; echo "PRIVTUNE_CUDA_GRAPHS=$$graphs"; \
		$(GPU_TRAINER) mlp-grid --target 200 && \
		$(GPU_TRAINER) tags-dropout --max-epochs 30 && \
		$(GPU_TRAINER) own-module --max-epochs 30 && \
		$(GPU_TRAINER) gnn-design --max-epochs 10 || exit; done

# A strict editable install links each file, so it is repeated when the list of files changes.
install: .venv/dependencies
	@echo '$(SOURCES)' | cmp -s - build/sources || { \
		$(BIN)/pip install -q --no-deps -e . --config-settings editable_mode=strict && \
		echo '$(SOURCES)' > build/sources; }

.venv/dependencies: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo 'Installing into .venv. This takes a few minutes.'
	rm -rf build/__editable__*
	$(BIN)/pip install -q -e '.[dev]' --config-settings editable_mode=strict
	@echo '$(SOURCES)' > build/sources
	@touch $@
