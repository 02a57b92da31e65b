PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-slow lint bench bench-ml calibrate

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/stanglm fit stanglm/datasets/guImmun.csv "immun ~ kid2p + mom25p + ord + (1 | mom)" --seed 349 --out demo-output

test: $(READY)
	$(BIN)/stanglm setup --no-build
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
