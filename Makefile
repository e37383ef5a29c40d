PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint gpu-check

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/kernbench train smoke

test: $(READY)
	$(BIN)/python -m pytest -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# A Python that already sees a GPU runs this from the checkout, with nothing installed.
gpu-check:
	@if $(PYTHON) -c "import torch, torchvision, pytest; assert torch.cuda.is_available()" 2>/dev/null; \
	then $(PYTHON) -m benchmarks.gpu_check $(ARGS); \
	else $(MAKE) setup && $(BIN)/python -m benchmarks.gpu_check $(ARGS); fi
