"""Installs cuda-tile, also where NVIDIA has no wheel for the platform, as on a Mac."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import sys
import sysconfig

from tilejit.cutile.versions import OLDEST, WITHOUT_EXTENSION
from tilejit.errors import UnsupportedError
from tilejit.system.wheels import HAS_NVIDIA_WHEELS


def command(has_wheel: bool, folder: str) -> list[str]:
    """With no wheel, the Python files of Linux's go into `folder`."""
    if importlib.util.find_spec("pip"):
        start, linux = [sys.executable, "-m", "pip", "install"], "--platform=manylinux2014_x86_64"
    elif uv := shutil.which("uv"):
        start = [uv, "pip", "install", "--python", sys.executable]
        linux = "--python-platform=x86_64-manylinux2014"
    else:
        raise UnsupportedError("this Python has no pip", notes=["python -m ensurepip adds it"])
    if has_wheel:
        return [*start, f"cuda-tile>={'.'.join(map(str, OLDEST))}"]
    options = [linux, "--python-version=3.12", "--only-binary=:all:", "--upgrade"]
    return [*start, *options, "--target", folder, f"cuda-tile=={WITHOUT_EXTENSION}"]


def install() -> None:
    if subprocess.call(command(HAS_NVIDIA_WHEELS, sysconfig.get_path("purelib"))):
        raise UnsupportedError("cuda-tile could not be installed; the lines above say why")
