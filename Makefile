PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/ready
	$(BIN)/python examples/digit_sums.py

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

bench: .venv/ready
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	$(BIN)/python benchmarks/circuits.py
	$(BIN)/python benchmarks/compiling.py
	$(BIN)/python benchmarks/counts.py

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable ".[all]"
	touch $@
