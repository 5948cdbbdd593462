# Every target sets up what it needs, inside this folder, from Python 3.11+, git and make.
PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?= -n 2 --dist loadfile

BIN := $(abspath $(VENV))/bin
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --constraint constraints.txt
export PATH := $(BIN):$(CURDIR)/.tools/conda/bin:$(CURDIR)/.tools/npm/node_modules/.bin:$(PATH)
# uv installs no bytecode. Unless Python may keep it, each process compiles every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install demo test lint format benchmarks tools check-wheel constraints clean

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

install: $(VENV)/.base ## install the package, editable, in .venv

demo: install ## run both flows on scikit-learn's digits
	$(BIN)/knc demo
	@echo "To have those commands on your PATH: . $(VENV)/bin/activate"

test: $(VENV)/.test ## run the tests; those that need `make tools` are skipped without it
	$(BIN)/pytest $(PYTEST_ARGS)

lint: $(VENV)/.lint ## check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.lint ## fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

benchmarks: $(VENV)/.benchmarks ## install the peers, for `python -m benchmarks.NAME`

tools: $(UV) ## install MinIO and the validators of infra/ in .tools (needs micromamba and npm)
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/conda --channel conda-forge \
		minio-server docker-compose
	npm install --silent --prefix .tools/npm dockerfile-utils@0.16.3
	$(UV) pip install --quiet --python $(BIN)/python --target .tools/python --no-deps \
		dask-kubernetes==2026.3.0

check-wheel: $(UV) ## build the wheel, install it outside the checkout, and run the demo there
	.ci/check-wheel

constraints: $(UV) ## pin today's releases, for every supported Python
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.11 --no-header \
		--no-annotate --all-extras --group test --group lint --group benchmarks \
		pyproject.toml --output-file constraints.txt

clean: ## remove everything that these targets made
	rm -rf $(VENV) .tools build dist knc-demo *.egg-info

$(UV):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"knc-dask needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.14.0

$(VENV)/.base: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --python $(BIN)/python --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmarks: $(VENV)/.%: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --python $(BIN)/python --editable '.[s3,delta,iceberg]' --group $*
	@touch $@
