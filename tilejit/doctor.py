"""What `tilejit doctor` finds. It must get to its end on a broken installation too."""

from __future__ import annotations

import os
import platform
import re
import sys
import textwrap
from collections.abc import Callable, Iterator

from tilejit.errors import TileJitError, UnsupportedError
from tilejit.harness.environment import describe, installed
from tilejit.system.wheels import HAS_NVIDIA_WHEELS

Row = tuple[str, str]
_OLDEST = {"triton": (3, 6), "torch": (2, 10), "cargo": (1, 89)}
_TRIAL = """entry @trial(%out: tile<ptr<i32>>) {
  %one = constant <i32: 1> : tile<i32>
  %done = store_ptr_tko weak %out, %one : tile<ptr<i32>>, tile<i32> -> token
}"""


def _verdict(check: Callable[[], str]) -> str:
    try:
        return check()
    except TileJitError as error:
        return "\n".join(
            [f"not usable: {error.message}", *(f"fix: {note}" for note in error.notes)]
        )
    except Exception as error:
        return f"not usable: {type(error).__name__}: {error}\nfix: install it again with pip"


def _trial() -> str:
    import numpy as np

    from tilejit.ir.reader import parse
    from tilejit.runtime.kernel import compile

    compile(parse(_TRIAL), engine="jit").launch(1, out := np.zeros(1, np.int32))
    return "a kernel compiles and runs" if out[0] == 1 else "a kernel gave a wrong result"


def _features() -> str:
    from tilejit.runtime.jit import llvm

    present = sorted(
        name[1:] for name in llvm.find_machine().features.split(",") if name[:1] == "+"
    )
    return textwrap.fill(" ".join(present) or "unknown", 80)


def installation() -> Iterator[Row]:
    yield "system", f"{platform.system()} {platform.release()}, {os.cpu_count()} CPUs"
    yield "executable", sys.executable
    rows: dict[str, str] = {}
    if problem := _verdict(lambda: rows.update(describe()) or ""):
        rows["settings"] = problem
    yield from rows.items()
    yield "features", _verdict(_features)
    given = (
        f"{name}={value}"
        for name, value in sorted(os.environ.items())
        if name.startswith("TILEJIT_")
    )
    yield "variables", " ".join(given) or "none"
    yield "trial", _verdict(_trial)


def _recent(name: str, version: str, fix: str) -> str:
    numbers = re.search(r"(\d+)\.(\d+)", version)
    if not numbers:
        raise UnsupportedError(f"{name} is not installed", notes=[fix])
    if tuple(map(int, numbers.groups())) < _OLDEST[name]:
        oldest = ".".join(map(str, _OLDEST[name]))
        raise UnsupportedError(
            f"{name} is {numbers[0]}, and must be {oldest} or later", notes=[fix]
        )
    return f"usable, with {name} {version}"


def _cutile() -> str:
    from tilejit.cutile import versions

    versions.load()
    return f"usable, with cuda-tile {versions.version_name()}"


def _triton() -> str:
    if sys.platform != "linux" and not re.match(r"\d", installed("triton")):
        raise UnsupportedError("Triton has wheels only for Linux", notes=["use WSL or a container"])
    return _recent("triton", installed("triton"), "pip install --upgrade triton")


def _rust() -> str:
    from tilejit.rust import toolchain

    toolchain.require_linux()
    version = toolchain.run(["cargo", "--version"]).stdout.removeprefix("cargo ").strip()
    verdict = _recent("cargo", version, "rustup update stable")
    toolchain.find("cc")
    toolchain.build_variables()
    toolchain.find("rustfmt")
    return verdict


def _cpp() -> str:
    from tilejit.cpp import nvrtc

    if not HAS_NVIDIA_WHEELS:
        raise UnsupportedError(
            "NVRTC has wheels only for Linux and Windows", notes=["use a container"]
        )
    return f"usable, with NVRTC {nvrtc.version()}"


def front_ends() -> Iterator[Row]:
    checks: dict[str, Callable[[], str]] = {
        "Tile IR": lambda: "usable",
        "cuTile Python": _cutile,
        "Triton": _triton,
        "cuTile Rust": _rust,
        "CUDA Tile C++": _cpp,
        "torch": lambda: _recent("torch", installed("torch"), "pip install --upgrade torch"),
    }
    return ((name, _verdict(check)) for name, check in checks.items())
