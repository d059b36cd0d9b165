#!/usr/bin/env bash
# Runs AArch64's Python under qemu-user, so that the JIT and its threads are that CPU's too:
# the op tests, and then generated kernels. Arguments go to the sweep.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/.venv-aarch64
unset PYTHONDONTWRITEBYTECODE PYTHONPATH

if [[ ! -e $home/ready || pyproject.toml -nt $home/ready ]]; then
    rm -rf "$home"
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$home" \
        --platform linux-aarch64 --channel conda-forge python=3.12 libstdcxx
    "${PYTHON:-python3}" -m pip install --quiet --no-compile --no-warn-conflicts --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version 3.12 \
        --target "$home/lib/python3.12/site-packages" '.[cutile]' hypothesis mpmath pytest pytest-timeout
    touch "$home/ready"
fi

python=(qemu-aarch64 -L /usr/aarch64-linux-gnu "$home/bin/python3.12")
"${python[@]}" -m pytest -q -m "not slow" -p no:tilejit optests/test_op_cases.py
"${python[@]}" -m tests.support.generated.sweep "${@:-0:200}"
