"""Finds Rust's tools and what the `cutile` crate needs to build, and runs them."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence

from tilejit import settings
from tilejit.errors import UnsupportedError
from tilejit.system.private import make_private_folder
from tilejit.system.wheels import folders_with

_TOOLKIT = os.path.join("nvidia", "cu13")
_HEADERS = ("cuda.h", "curand.h", os.path.join("crt", "host_config.h"))
_LIBCLANG = os.path.join("clang", "native")
_HOW_TO_GET = {
    "cc": "install a C compiler, such as gcc; cargo needs it as a linker",
    "rustfmt": "add it with: rustup component add rustfmt",
}
INSTALL_RUST = "install Rust 1.89 or later, with rustup or your system's packages"
INSTALL_EXTRA = "in tilejit's folder: pip install '.[rust]'"


def require_linux() -> None:
    if sys.platform != "linux":
        raise UnsupportedError(
            "tilejit builds and runs cuTile Rust only on Linux", notes=["use WSL or a container"]
        )


def find(tool: str) -> str:
    if not (path := shutil.which(tool)):
        notes = [_HOW_TO_GET.get(tool, INSTALL_RUST)]
        raise UnsupportedError(f"{tool} is not on the PATH", notes=notes)
    return path


def run(
    command: Sequence[str],
    variables: Mapping[str, str] = {},
    text: str = "",
    cwd: str | None = None,
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [find(command[0]), *command[1:]],
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, **variables},
        cwd=cwd,
    )


def folder(*names: str) -> str:
    """In the code cache. Code is loaded from it by path, so nobody else may write on the way."""
    path = os.path.join(settings.cache_dir(), "rust", *names)
    try:
        return make_private_folder(path)
    except OSError as error:
        reason = error.strerror or "others can write to it, or to a folder above it"
        notes = ["set TILEJIT_CACHE_DIR to a folder of your own"]
        raise UnsupportedError(f"cannot build in {path}: {reason}", notes=notes) from None


def _wheel_toolkit() -> str | None:
    found = folders_with(*(os.path.join(_TOOLKIT, "include", name) for name in _HEADERS))
    return os.path.join(found[0], _TOOLKIT) if found else None


def _own_toolkit() -> str | None:
    roots = (os.environ.get("CUDA_TOOLKIT_PATH"), os.environ.get("CUDA_HOME"), "/usr/local/cuda")
    return next((r for r in roots if r and os.path.isfile(f"{r}/include/cuda.h")), None)


def has_extra() -> bool:
    return bool(folders_with(_LIBCLANG) and _wheel_toolkit())


def build_variables() -> dict[str, str]:
    """For cargo. They stay the same from run to run, or it would build the crate again."""
    if not (toolkit := os.environ.get("CUDA_TOOLKIT_PATH") or _wheel_toolkit() or _own_toolkit()):
        message = "the cutile crate needs CUDA's headers and libclang, which are not installed"
        raise UnsupportedError(message, notes=[INSTALL_EXTRA])
    # Without the second, a release build records no lines.
    variables = {"CUDA_TOOLKIT_PATH": toolkit, "CUDA_RUST_DEBUG": "line"}
    if "LIBCLANG_PATH" not in os.environ and (found := folders_with(_LIBCLANG)):
        variables["LIBCLANG_PATH"] = os.path.join(found[0], _LIBCLANG)
    variables = {name: os.environ.get(name, value) for name, value in variables.items()}
    if "LIBCLANG_PATH" in variables:  # the wheel has no stddef.h
        include = f"-isystem {shlex.quote(run(['cc', '-print-file-name=include']).stdout.strip())}"
        given = os.environ.get("BINDGEN_EXTRA_CLANG_ARGS", "")
        variables["BINDGEN_EXTRA_CLANG_ARGS"] = f"{given} {include}".strip()
    return variables
