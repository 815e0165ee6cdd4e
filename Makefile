# Every target sets up .venv first. `make PYTHON=/path/to/python ...` chooses its interpreter.
BIN := .venv/bin
CANDIDATES = python3 python3.13 python3.12 python3.14 \
	$$(ls -dr "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.*/bin/python 2>/dev/null)
PYTHON ?= $(shell for python in $(CANDIDATES); do \
	"$$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null \
	&& echo "$$python" && break; done)
ONE_THREAD := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .

.PHONY: demo test test-long test-lowest lint docs bench calibrate sweep

demo: .venv/installed
	$(BIN)/credibly "kid_score ~ mom_iq + mom_age" --data kidiq

# Beside the shared folder, the examples that are not bundled need no download.
test test-long test-lowest: export CREDIBLY_DATA ?= $(abspath $(wildcard ../shared/data/origin))
test: lint
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2 $(ARGS)

test-long: .venv/installed-dev
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2 -m long $(ARGS)

# The oldest version that pyproject.toml allows of each dependency, in an environment of its own.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct --extra dask \
		pyproject.toml --output-file build/lowest/floors.txt
	$(BIN)/uv pip install --quiet --python build/lowest/bin/python --editable . --group dev \
		--constraints build/lowest/floors.txt
	$(ONE_THREAD) build/lowest/bin/pytest --numprocesses 2 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs

# benchmarks/README.md says how to install the peers. With ARGS, only those rows of the first part run.
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)
ifndef ARGS
	$(BIN)/python -m benchmarks.structured
	$(BIN)/python -m benchmarks.answers
endif

calibrate: .venv/installed
	$(ONE_THREAD) $(BIN)/python -m benchmarks.calibrations $(ARGS)

# R's answers come from Debian's r-cran-lme4, r-cran-glmmtmb and r-cran-jsonlite.
sweep: .venv/installed-dev
	$(ONE_THREAD) $(BIN)/python -m benchmarks.sweep $(ARGS)

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo "Credibly needs Python 3.12 or newer." \
		"Install one, or name it: make PYTHON=/path/to/python"; exit 1; }
	test -x $(BIN)/pip || "$(PYTHON)" -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(INSTALL)
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --group $*
	touch $@
