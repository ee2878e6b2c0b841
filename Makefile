PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
CUDA ?= cuda13
PROGRAMS ?= 5000
SEED ?= 1000
LENGTH ?= 450
NUMBA ?= 20
CALLS ?= 20
FUNCTIONS ?=
OUT ?= build/gpu-report
WHEELS ?= build/wheels
GPU := .venv/$(CUDA)
IDLE := .venv/idle-gpu
TORCH := .venv/torch

.PHONY: demo test fuzz fuzz-programs fuzz-functions test-gpu gpu-report test-idle-gpu test-torch lint format bench

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

# Many tests start a process, which would compile the source again wherever Python is told to write no bytecode.
test: $(READY)
	$(BIN)/python -m compileall -q compiler runtime
	$(BIN)/pytest --numprocesses 2

fuzz: fuzz-programs fuzz-functions

# Random programs from this seed on, NUMBA percent of them also compiled. It stops at the first fault, and shrinks it.
fuzz-programs: $(READY)
	ADJOIN_FUZZ_PROGRAMS=$(PROGRAMS) ADJOIN_FUZZ_SEED=$(SEED) ADJOIN_FUZZ_LENGTH=$(LENGTH) ADJOIN_FUZZ_NUMBA=$(NUMBA) \
		$(BIN)/pytest --quiet --capture=no --tb=short tests/fuzz/test_random_programs.py::test_random_programs

# So many random calls of each supported function whose name matches the regular expression FUNCTIONS.
fuzz-functions: $(READY)
	ADJOIN_FUZZ_CALLS=$(CALLS) ADJOIN_FUZZ_SEED=$(SEED) ADJOIN_FUZZ_FUNCTIONS='$(FUNCTIONS)' \
		$(BIN)/pytest --quiet --capture=no --tb=short tests/fuzz/test_functions.py::test_functions

# An environment of its own, since `dev` pins a toolkit that may not suit the driver.
$(GPU)/.installed: pyproject.toml
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/pip install --quiet --editable ".[test,$(CUDA)]"
	touch $@

test-gpu: $(GPU)/.installed
	NUMBA_ENABLE_CUDASIM=0 $(GPU)/bin/pytest tests/cuda

# The tests, compute-sanitizer and the benchmark within ten minutes, in PYTHON as it is and with no network.
gpu-report:
	$(PYTHON) benchmarks/gpu_report.py --out "$(OUT)" --wheels "$(WHEELS)"

$(IDLE)/.installed: pyproject.toml
	$(PYTHON) -m venv $(IDLE)
	$(IDLE)/bin/pip install --quiet --editable ".[test-idle-gpu]"
	touch $@

# The host's side of CUDA code, the whole corpus included, on real CuPy with no GPU. It needs gcc, on Linux x86-64.
test-idle-gpu: $(IDLE)/.installed
	PYTHONPATH=tests/idle_gpu $(IDLE)/bin/pytest -p idle_gpu --numprocesses 2 tests/idle_gpu

$(TORCH)/.installed: pyproject.toml
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install --quiet --editable ".[test-torch]"
	touch $@

test-torch: $(TORCH)/.installed
	$(TORCH)/bin/pytest tests/bridges tests/test_docs.py -k torch

# mypy and import-linter need a folder that is named like the package, and a clone may have any name.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typed && ln -sfn "$(CURDIR)" .venv/typed/adjoin
	cd .venv/typed && ../bin/mypy --config-file adjoin/pyproject.toml \
		-p adjoin.compiler -p adjoin.runtime -m adjoin.cli -m adjoin
	cd .venv/typed && ../bin/lint-imports --no-cache adjoin/pyproject.toml

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(READY)
	$(BIN)/python benchmarks/run.py
