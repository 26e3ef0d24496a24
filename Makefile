# Every target sets up its own environment, in .venv. Only Python 3.11 or later is needed.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format bench

demo: .venv/.examples
	$(BIN)/elor demo --overwrite

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: .venv/.dev
	$(BIN)/python -m benchmarks.main_job $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra that has been installed.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
