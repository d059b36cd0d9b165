#!/usr/bin/env bash
# Installs a wheel of the working tree for Windows Python, and runs the README's examples and the
# tests under Wine. Arguments go to pytest.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/.venv-wine
pip=("${PYTHON:-python3}" -m pip --quiet --disable-pip-version-check)
export PIP_ROOT_USER_ACTION=ignore
for_windows=(--no-compile --no-warn-conflicts --platform win_amd64 --python-version 3.12 --only-binary :all:)
export WINEPREFIX=$home/prefix WINEDEBUG=-all
unset PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX PYTHONPATH

# Python does not start under Wine if its output is a file.
python() { wine "$home/python/python.exe" "$@" </dev/null 2>&1 | cat; }

if [[ ! -e $home/ready || $root/pyproject.toml -nt $home/ready ]]; then
    rm -rf "$home"
    micromamba create --quiet --yes --prefix "$home/python" --platform win-64 \
        --channel conda-forge python=3.12
    rm -f "$home/python/DLLs/_wmi.pyd"  # platform.machine() would abort Wine
    wine wineboot --init </dev/null 2>&1 | cat
fi
export WINEDLLOVERRIDES=ucrtbase=n  # NumPy needs functions that Wine's own lacks

# As Git for Windows checks it out: CRLF, and files for links. Its path is as people's are.
checkout="$home/my café"
rm -rf "$checkout" "$home/wheel"
git -C "$root" ls-files -z --cached --others --exclude-standard >"$home/files"
export GIT_INDEX_FILE=$home/index
rm -f "$GIT_INDEX_FILE"
git -C "$root" update-index --add --remove -z --stdin <"$home/files"
git -C "$root" -c core.autocrlf=true -c core.symlinks=false \
    checkout-index --all --prefix="$checkout/"
unset GIT_INDEX_FILE

site=$home/python/Lib/site-packages
"${pip[@]}" wheel --no-deps --wheel-dir "$home/wheel" "$checkout"
wheel=$(echo "$home"/wheel/*.whl)
if [[ ! -e $home/ready ]]; then
    # pip reads markers for this system, so it would leave out what pytest needs on Windows.
    # Dask is left out: its clusters hang under Wine.
    "${pip[@]}" install "${for_windows[@]}" --target "$site" "${wheel}[cutile]" colorama \
        coverage hypothesis mpmath pytest pytest-timeout pytest-xdist
    touch "$home/ready"
fi
"${pip[@]}" install "${for_windows[@]}" --target "$site" --no-deps --upgrade "$wheel"

cd "$checkout"
rm -rf build tilejit.egg-info
mkdir -p ../away
cp examples/softmax.mlir .ci/three_uses.py ../away
(cd ../away && python three_uses.py)
python -P -m tilejit doctor
python examples/gemm.py
python -m pytest -q -m "not slow" -n 2 "$@"
