PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The development install skips compiling 20,000 files, so Python must keep the bytecode of those it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench lab

demo: .venv/.installed
	papermill notebooks/ablation.ipynb outputs/ablation.ipynb -p loss sobel_l1 --log-output --no-progress-bar

test: lint
	sh tests/loopback-only.sh pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-cache

docs: .venv/.installed
	python -m srcaps_lib.config.reference > docs/settings.md

bench: .venv/.installed-dev
	sh tests/loopback-only.sh python -m benchmarks $(ONLY)

# Jupyter drops a message over 10 MiB unless told otherwise, and an upload is one message.
lab: .venv/.installed
	jupyter lab --LabApp.default_url=/lab/tree/notebooks/explore.ipynb \
		--ServerApp.tornado_settings="{'websocket_max_message_size': 2147483648}"

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --no-compile --editable ".[dev]"
	touch $@ .venv/.installed
