PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint format bench

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest --numprocesses 2

# mypy needs a folder that is named like the package, and a clone may have any name.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typed && ln -sfn "$(CURDIR)" .venv/typed/adjoin
	cd .venv/typed && ../bin/mypy --config-file adjoin/pyproject.toml \
		-p adjoin.compiler -p adjoin.runtime -m adjoin.cli -m adjoin

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(READY)
	$(BIN)/python benchmarks/run.py
