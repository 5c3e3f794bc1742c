PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The development install skips compiling 20,000 files, so Python must keep the bytecode of those it imports.
unexport PYTHONDONTWRITEBYTECODE
# The versions that CI tests. `pip install .` by itself takes the newest that pyproject.toml allows.
LOCK = requirements-lock.txt
INSTALL = PIP_CONSTRAINT=$(LOCK) .venv/bin/python -m pip install
# What a student reads in an afternoon.
SMALL_LIBRARY = $(addprefix srcaps_lib/,models/*.py losses/*.py metrics/*.py images/*.py fit.py optimizers.py patches.py \
	augmentations.py entries.py seeding.py files.py errors.py)
MOST_LINES = 3000

.PHONY: demo test lint docs bench lab lock

demo: .venv/.installed
	papermill notebooks/ablation.ipynb outputs/ablation.ipynb -p loss sobel_l1 --log-output --no-progress-bar

test: lint
	sh tests/loopback-only.sh pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-cache
	@lines=$$(cat $(SMALL_LIBRARY) | wc -l); echo "The small library has $$lines lines, and must have under $(MOST_LINES)."; \
		test $$lines -lt $(MOST_LINES)

docs: .venv/.installed
	python -m srcaps_lib.workbook.settings.reference > docs/settings.md

bench: .venv/.installed-dev
	sh tests/loopback-only.sh python -m benchmarks $(ONLY)

lab: .venv/.installed
	srcaps lab

# Moves every package to its newest release, for all systems and all supported Pythons.
lock: | .venv/bin/python
	.venv/bin/python -m pip install uv
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11.4 --upgrade --no-annotate \
		--custom-compile-command "make lock" --quiet --output-file $(LOCK)

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml $(LOCK) | .venv/bin/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml $(LOCK) | .venv/bin/python
	$(INSTALL) --no-compile --editable ".[dev]"
	touch $@ .venv/.installed
