PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
VENV ?= .venv
BIN = $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

# `make data` fills ./data, which is then the default folder of real reads.
DATA = $(or $(MODCALL_DATA),data)
WITH_DATA = $(if $(MODCALL_DATA),,$(if $(wildcard data),MODCALL_DATA="$(CURDIR)/data"))

.PHONY: demo install data test test-oldest test-newest lint evaluate benchmark trials

demo: install
	$(BIN)/modcall predict-model -o results/demo/5mC.model --force
	$(BIN)/modcall call --reads example_data/fast5/ --sites example_data/sites.bed \
		--model results/demo/5mC.model -o results/demo/calls --force
	$(BIN)/modcall evaluate --calls results/demo/calls --truth example_data/truth.tsv

install: $(VENV)/.has-core

data: install
	$(BIN)/python workflow/scripts/public_data.py "$(DATA)" $(DATA_FLAGS)

# Test processes fill the cores already; more threads in each would only fight for them.
test: $(VENV)/.has-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
		$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Each of these has an environment of its own.
test-oldest: build/minimums.txt
	$(MAKE) test PYTHON="$(OLDEST_PYTHON)" VENV=build/oldest PIP_FLAGS="--constraint $<"

test-newest:
	$(MAKE) test PYTHON="$(NEWEST_PYTHON)" VENV=build/newest

build/minimums.txt: setup.cfg
	mkdir -p $(@D)
	sed -nE 's/^ +([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' $< > $@

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

evaluate: $(VENV)/.has-workflow
	$(WITH_DATA) $(BIN)/snakemake --snakefile workflow/Snakefile \
		--config dataset="$(DATASET)" $(SNAKEMAKE_FLAGS)

benchmark: install
	$(WITH_DATA) $(BIN)/python benchmarks/calling.py $(BENCHMARK_FLAGS)

trials: install
	$(WITH_DATA) $(BIN)/python -m benchmarks.trials $(TRIALS_FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each target installs only the extras that it needs.
$(VENV)/.has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".$(if $(filter-out core,$*),[$*])"
	@touch $@
