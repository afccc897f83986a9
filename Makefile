# Needs only Python 3.11+ and make. docs/contributing.md explains each target.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import tomllib' 2>/dev/null && echo $$python && break; done)
# One more than a small machine has cores, since tests wait for servers.
WORKERS ?= 3
# What `make quick` runs: the parts that every load passes through.
TESTS ?= $(addprefix tests/,spec shaping secrets control engine cli manual \
	patterns/test_conformance.py targets/test_protocol.py promises/test_surface.py)

BIN := .venv/bin
PINS := requirements-dev.txt
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --prefer-binary
# pip leaves an editable package uncompiled, and under PYTHONDONTWRITEBYTECODE so does Python.
COMPILE := $(BIN)/python -m compileall -q src
EXTRAS = $(shell $(BIN)/python -c 'import tomllib; \
	extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
	print(",".join(sorted(extras.keys() - {"spark", "airflow"})))')
# Airflow is tested in an environment of its own, so its many packages bind no pin.
EXTRA_FLAGS = $(shell $(BIN)/python -c 'import tomllib; \
	extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
	print(*(f"--extra {name}" for name in sorted(extras.keys() - {"airflow"})))')

.PHONY: install demo test quick lint format servers soak bench installs pins

install: .venv/.extras

demo: .venv/.plain
	$(BIN)/loadbook demo

test: lint servers
	$(BIN)/pytest -q -n $(WORKERS) --dist loadgroup -rfEs

quick: .venv/.dev
	$(BIN)/pytest -q -n $(WORKERS) -m "not server and not slow" $(TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

servers: .venv/.dev
	$(BIN)/python -m tests.servers.install

soak: servers
	$(BIN)/python -m tests.crash.soak
	$(BIN)/python -m tests.changes.proof --source postgres --kills 15
	$(BIN)/python -m tests.changes.proof --source mariadb --kills 15

# `make bench ARGS="j1 j4 --rounds 5"`; docs/speed.md has the options.
bench: servers
	$(BIN)/python -m bench $(ARGS)

# `make installs ARGS="newest --python /path/to/python3.15"`
installs: servers
	$(BIN)/python -m tests.installs $(ARGS)

# Keeps the versions already pinned; `make pins UPGRADE=--upgrade` takes the newest.
pins: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml $(EXTRA_FLAGS) --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make pins" --quiet -o $(PINS) $(UPGRADE)

$(BIN)/python:
	$(if $(PYTHON),,$(error Python 3.11 or later was not found. Name it: make PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(BIN)/uv: | $(BIN)/python
	@$(PIP) -c $(PINS) uv

.venv/.plain: pyproject.toml $(PINS) | $(BIN)/python
	@echo "Installing loadbook into .venv"
	@$(PIP) -c $(PINS) -e .
	@$(COMPILE)
	@touch $@

.venv/.extras: pyproject.toml $(PINS) | $(BIN)/python
	@echo "Installing loadbook[$(EXTRAS)] into .venv"
	@$(PIP) -c $(PINS) -e ".[$(EXTRAS)]"
	@$(COMPILE)
	@touch $@ .venv/.plain

# uv is minutes faster, but only pip knows of an index that is named in pip's own settings.
.venv/.dev: pyproject.toml $(PINS) | $(BIN)/uv
	@echo "Installing loadbook and the development tools into .venv"
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r $(PINS) -e . \
		|| $(PIP) -r $(PINS) -e .
	@$(COMPILE)
	@touch $@ .venv/.extras .venv/.plain
