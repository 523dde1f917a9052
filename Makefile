# `make demo` and `make test` create .venv first. It uses a sourced ROS 2 where there is one,
# and ROS 2 Jazzy from wheels otherwise.

BIN := .venv/bin
# .python-version is the newest Python with ROS 2 wheels. A sourced ROS 2 uses its own Python.
WHEELS_PYTHON := $(if $(ROS_DISTRO),,$(shell command -v python$$(cat .python-version)))
PYTHON ?= $(if $(wildcard $(BIN)/pip),$(BIN)/python,$(or $(WHEELS_PYTHON),python3))
READY := .venv/.ready$(ROS_DISTRO)
LINT_READY := .venv/.lint-ready

# Restrict ROS discovery to loopback. Humble reads the second variable.
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
ifeq ($(ROS_DISTRO),humble)
export ROS_LOCALHOST_ONLY := 1
endif

# Packages are installed uncompiled, so without a bytecode cache each test process recompiles them.
unexport PYTHONDONTWRITEBYTECODE

# One worker more than cores, because the live tests spend much of their time waiting.
WORKER_COUNT = $(shell $(BIN)/python -c "import os; print(min(os.cpu_count() + 1, 8))")

.PHONY: demo test lint setup setup-lint lock

demo: $(READY)
	$(BIN)/python -m demo

test: $(READY)
	$(BIN)/python -m pytest --numprocesses $(WORKER_COUNT) --dist worksteal $(PYTEST_ARGS)

lint: $(LINT_READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

setup: $(READY)

setup-lint: $(LINT_READY)

$(LINT_READY): tools/create_environment.py tools/requirements/dev.txt
	$(PYTHON) tools/create_environment.py --lint-only
	touch $@

$(READY): $(LINT_READY) setup.py $(wildcard tools/*.py tools/requirements/*.txt tools/interfaces/*/*/*)
	$(PYTHON) tools/create_environment.py
	touch $@

# Regenerates the lock files for all supported Python versions. Requires uv.
LOCK := uv pip compile --quiet --upgrade --universal --python-version 3.10 --no-annotate \
	--custom-compile-command "make lock"
lock:
	$(LOCK) setup.py --all-extras tools/requirements/dev.in -o tools/requirements/dev.txt
	$(LOCK) tools/requirements/ros.in -c tools/requirements/dev.txt -o tools/requirements/ros.txt
