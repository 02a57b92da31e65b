PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-slow lint docs site bench bench-ml bench-crossed bench-questions bench-families bench-scale bench-features bench-first-use audit calibrate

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
	$(BIN)/pytest -m slow -o faulthandler_timeout=7200 $(ARGS)

# The peers live in environments of their own, made with micromamba.
.peers/python/.installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.peers/python --channel conda-forge python=$(shell cat .python-version) pip
	.peers/python/bin/python -m pip install --quiet bambi nutpie glmm gpboost
	touch $@

.peers/r/.installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.peers/r --channel conda-forge r-lme4 r-glmmtmb r-ordinal r-lmertest r-emmeans r-pbkrtest r-jsonlite
	touch $@

.peers/brms/.installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.peers/brms --channel conda-forge r-brms r-rstanarm r-bh r-jsonlite
	touch $@

bench: $(READY) .peers/python/.installed .peers/brms/.installed
	$(BIN)/python -m benchmarks.sampling $(ARGS)

bench-ml: $(READY) .peers/python/.installed .peers/r/.installed
	$(BIN)/python -m benchmarks.likelihood $(ARGS)

bench-families: $(READY) .peers/r/.installed
	$(BIN)/python -m benchmarks.families $(ARGS)

bench-questions: $(READY) .peers/r/.installed
	$(BIN)/python -m benchmarks.questions $(ARGS)

bench-crossed: $(READY) .peers/python/.installed
	$(BIN)/python -m benchmarks.crossed $(ARGS)

bench-scale: $(READY)
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-features: $(READY)
	$(BIN)/python -m benchmarks.features $(ARGS)

bench-first-use: $(READY)
	$(BIN)/python -m benchmarks.first_use $(ARGS)

audit: $(READY) .peers/r/.installed
	$(BIN)/python -m benchmarks.audit $(ARGS)

calibrate: $(READY)
	$(BIN)/python -m benchmarks.calibration $(ARGS)

docs: $(READY)
	$(BIN)/python -m tests.manual

site: $(READY)
	$(BIN)/mkdocs build --strict

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
