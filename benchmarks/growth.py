"""Kernels that grow in one respect each, to show that compile time follows a kernel's size."""

import itertools
import runpy
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.timing import seconds
from tilejit.cutile.frontend import bind_kernel
from tilejit.ir.reader import parse
from tilejit.runtime.kernel import Kernel

_SHAPE, _GRID = (256, 250), (16, 4, 1)  # large and ragged enough for blocks to be resized
_HEADER = """import cuda.tile as ct
def load(x, j=None):
    place = ct.bid(0), ct.bid(1) if j is None else j
    return ct.load(x, place, (16, 64), padding_mode=ct.PaddingMode.ZERO)
def store(x, tile):
    ct.store(x, (ct.bid(0), ct.bid(1)), tile)
def places():
    rows, columns = ct.arange(16, dtype=ct.int32), ct.arange(64, dtype=ct.int32)
    return (ct.bid(0) * 16 + rows)[:, None], (ct.bid(1) * 64 + columns)[None, :]
"""
_unique = itertools.count()


class Growth(NamedTuple):
    """A name in `arrays`, or a part of the body, is repeated for each step if it has an `{n}`."""

    arrays: str
    body: list[str]
    usual: int = 8  # steps, of which the other kernel has ten times as many

    def source(self, steps: int) -> tuple[str, int]:
        def repeated(parts: list[str]) -> list[str]:
            return [
                part.format(n=n) for part in parts for n in range(steps if "{n}" in part else 1)
            ]

        names, body = repeated(self.arrays.split()), "\n".join(repeated(self.body))
        head = f"@ct.kernel\ndef kernel({', '.join(names)}):"
        return f"{_HEADER}{head}\n{textwrap.indent(body, '    ')}\n", len(names)


def _steps(*parts: str) -> list[str]:
    return ["t = load(x)", *parts, "store(y, t)"]


_LOOP = "for j in range(ct.cdiv(x.shape[1], 64)):\n  "
GROWTHS = {
    "arrays": Growth("x{n} y{n}", ["store(y{n}, load(x{n}) + 1)"]),
    "summed arrays": Growth("x y x{n}", _steps("t += load(x{n})"), 16),
    "gathered arrays": Growth(
        "x{n} y{n}", ["p = places()", "ct.scatter(y{n}, p, ct.gather(x{n}, p))"]
    ),
    "arrays of atomics": Growth("x y y{n}", _steps("p = places()", "ct.atomic_add(y{n}, p, t)")),
    "arithmetic ops": Growth("x y", _steps("t = ct.maximum(t * 1.{n}, t - {n})"), 50),
    "updates in place": Growth("x", ["store(x, load(x) + {n})"], 16),
    "reductions": Growth("x y", _steps("t = t - ct.max(t, 1, keepdims=True) * {n}.5")),
    "assertions": Growth("x y", _steps("ct.assert_(t < {n} + 9)"), 16),
    "loops": Growth("x y", _steps(_LOOP + "t += load(x, j) * {n}")),
    "single trips": Growth("x y", _steps(_LOOP.replace("64", "999") + "t += load(x, j) * {n}")),
    "carried tiles": Growth(
        "x y", _steps("t{n} = t", _LOOP, "  t{n} = t{n} * {n} + load(x, j)", "t += t{n}")
    ),
    "products": Growth("x y", _steps("t = ct.mma(t, ct.load(x, ({n}, 0), (64, 64)), t)")),
    "K loops": Growth(
        "x y", _steps(_LOOP + "t = ct.mma(load(x, j), ct.load(x, (j, {n}), (64, 64)), t)")
    ),
}


def compiler_of(growth: Growth, steps: int) -> Callable[[], float]:
    """Times tilejit, from the bytecode to the end of a launch. The front end is off the clock."""
    source, count = growth.source(steps)
    args = [np.zeros(_SHAPE, np.float32) for _ in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "grown.py")).write_text(source)
        first, *bound = bind_kernel(runpy.run_path(str(path))["kernel"], args)

    def compile_afresh() -> None:
        module = parse(first.module.source)
        module.name = f"module{next(_unique)}"  # a part of the code cache's key
        kernel = Kernel(module, None, "jit")
        kernel.run(kernel.make_launch(_GRID, *bound))

    return lambda: seconds(compile_afresh)
