# Each target builds its own virtual environment. Only Python 3.11+ and make are needed.
PYTHON ?= python3
PYTEST_ARGS ?= -n auto --maxprocesses 4 --dist worksteal
BENCH_ARGS ?=
SWEEP_ARGS ?= 0:7500 --at-least 100
# The release that the figures in docs/ were measured against.
TORCH = torch==2.13.0
TOO_OLD = tilejit needs Python 3.11 or later: name one with make PYTHON=python3.11

PACKAGES_demo = -e '.[cutile]'
PACKAGES_test = -e '.[cutile,test]'
PACKAGES_torch = -e '.[cutile,test,bench]' $(TORCH) ipython jax
PACKAGES_rust = -e '.[cutile,test,rust,cpp]'
PACKAGES_lint = -e '.[lint]'
PACKAGES_bench = -e '.[cutile,bench]' $(TORCH)

.PHONY: demo test test-slow test-torch test-rust test-wine test-aarch64 sweep lint bench clean

demo: .venv-demo/ready
	.venv-demo/bin/tilejit run examples/softmax.mlir
	.venv-demo/bin/python examples/demo.py

test: .venv-test/ready
	.venv-test/bin/python -m pytest -m "not slow" $(PYTEST_ARGS)

# Long runs of cases: on other CPUs, and with each optimisation turned off.
test-slow: .venv-test/ready
	.venv-test/bin/python -m pytest -m slow $(PYTEST_ARGS)

# The tests that skip without torch and the other large packages, in an environment of their own.
test-torch: .venv-torch/ready
	.venv-torch/bin/python -m pytest $(PYTEST_ARGS) $$(grep -rl torch tests --include 'test_*.py')

# Those that need cargo, or the extras for Rust and C++.
test-rust: .venv-rust/ready
	.venv-rust/bin/python -m pytest tests/cpp tests/rust

# A wheel built here, on Windows Python under Wine. It needs wine and micromamba.
test-wine:
	PYTHON=$(PYTHON) bash tools/wine.sh $(WINE_ARGS)

# The same for AArch64, under qemu-user. It also needs the C library of that CPU.
test-aarch64:
	PYTHON=$(PYTHON) bash tools/aarch64.sh

# Generated kernels, of which `test` checks only a few.
sweep: .venv-test/ready
	.venv-test/bin/python -m tests.support.generated.sweep $(SWEEP_ARGS)

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/run.py $(BENCH_ARGS)

clean:
	rm -rf .venv-* build tilejit.egg-info

export PIP_DISABLE_PIP_VERSION_CHECK = 1
# Python compiles the few modules that are imported; pip would compile them all, for minutes.
unexport PYTHONDONTWRITEBYTECODE

.venv-%/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "$(TOO_OLD)")'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile $(PACKAGES_$*)
	$(if $(findstring cutile,$(PACKAGES_$*)),PIP_QUIET=1 .venv-$*/bin/tilejit install cutile)
	@touch $@
