PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests often wait for servers, so each core gets two workers.
WORKERS ?= $(shell cores=$$(getconf _NPROCESSORS_ONLN); echo $$((cores < 4 ? 2 * cores : 8)))
PACKAGES := rdbkit server rdbtool aoftool
KERNELS := $(shell find $(PACKAGES) -name '*.pyx' -o -name '*.pxd')

.PHONY: demo test lint servers fixtures sanitize bench wheels check-wheel setup clean

demo: setup
	$(BIN)/rdbtool inspect fixtures/redis-8.8.0.rdb

test: setup
	@# Without cached bytecode, each new interpreter would compile all that it imports.
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/cython-lint $(KERNELS)
	$(BIN)/mypy
	$(BIN)/lint-imports

servers:
	scripts/install-servers

fixtures: setup servers
	$(BIN)/python -m fixtures.generate

sanitize: setup
	scripts/sanitize
	scripts/sanitize-threads

bench: setup servers
	$(BIN)/python -m benchmarks.run $(ONLY)

wheels: setup
	scripts/build-wheels dist

# The wheel is not optimised, since this checks only what it holds and what it needs.
check-wheel: setup
	rm -rf build/wheels
	RDBKIT_CFLAGS="-O0 -g0" scripts/build-wheels build/wheels
	scripts/check-install build/wheels/*.whl

setup: .venv/compiled

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]' \
		--config-settings editable_mode=compat
	touch $@

.venv/compiled: .venv/installed setup.py $(KERNELS)
	@# Installing has compiled whatever is older than that.
	@test -z "$$(find setup.py $(KERNELS) -newer $<)" || $(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

clean:
	rm -rf .venv .bench build dist *.egg-info
	find $(PACKAGES) -name '*.so' -delete
