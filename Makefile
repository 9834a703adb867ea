# Each target does its own set-up through uv, which reads .python-version. If uv is absent, it goes into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
KERNEL_TESTS := $(addprefix tests/,calibration core error_models io/rounds ml positioning self_calibration tracking)

.PHONY: demo test test-bounds lint bench docs install

demo: | $(UV)
	$(UV) run firstpath demo

test: | $(UV)
	$(UV) run --group test pytest $(PYTEST_ARGS)

test-bounds: | $(UV)
	NUMBA_BOUNDSCHECK=1 $(UV) run --group test pytest $(KERNEL_TESTS) $(PYTEST_ARGS)

lint: | $(UV)
	$(UV) run --group lint ruff check .
	$(UV) run --group lint ruff format --check .
	$(UV) run --group lint mypy
	$(UV) run --group lint lint-imports

bench: | $(UV)
	mkdir -p .benchmarks
	POLARS_MAX_THREADS=1 $(UV) run --group bench pytest benchmarks --benchmark-json .benchmarks/latest.json
	$(UV) run --group bench python benchmarks/tabulate.py .benchmarks/latest.json docs/benchmarks.md

docs: | $(UV)
	$(UV) run python tools/write_api_reference.py

install: | $(UV)
	$(UV) tool install --reinstall --python $(shell cat .python-version) '.[mqtt,metrics]'

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
