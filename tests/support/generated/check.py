"""Runs a generated kernel on NumPy, on the interpreter and compiled, and compares the results."""

import contextlib
import io
import linecache
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
import tilejit.cpu
from optests.op_values import same_numbers
from tests.support.arrays import between_guard_pages
from tests.support.generated import numpy_tiles
from tests.support.generated.generator import generate
from tests.support.imitations import AMX_IMITATOR, IMITATOR, imitate_dots
from tests.support.launching import applied
from tests.support.machines import retune
from tilejit.lowering.target import tuning
from tilejit.runtime.jit import llvm
from tilejit.runtime.specialize.reporting import collect_remarks

THREADS = 1, 2, 8, 32
# The TILEJIT_CPU of each machine, and the tuning that it is given in place of that one's own.
MACHINES = {
    "host": ("", None),
    "small pieces": ("", None),
    "haswell": ("haswell", None),
    "x86-64": ("x86-64", None),
    "zen3": ("haswell", tuning.ZEN3),
    "zen4": ("", tuning.ZEN4),
    "zen5": ("", tuning.ZEN5),
    "ice-lake": ("", tuning.ICE_LAKE),
    "vnni": (IMITATOR, None),
    "amx": (AMX_IMITATOR, None),
}


class Verdict(NamedTuple):
    problem: str = ""  # none if all agree
    detail: str = ""
    optimizations: frozenset = frozenset()


class Outcome(NamedTuple):
    memories: dict  # all that lies behind each array, gaps included
    line: int = 0  # of the fault, if there was one
    message: str = ""


def _view(spec, allocate):
    """An array and the memory behind it. `allocate` takes the shape of that memory."""
    *outer, columns = spec.shape
    layout = spec.layout if outer or spec.layout in ("shifted", "stepped") else "dense"
    if layout == "columns":
        memory = allocate((*outer[:-1], columns, outer[-1]))
        return memory.swapaxes(-1, -2), memory
    if layout in ("sliding", "repeated"):
        step = 3 * (layout == "sliding")
        memory = allocate((*outer[:-1], columns + step * outer[-1]))
        strides = *memory.strides[:-1], step * memory.itemsize, memory.itemsize
        return np.lib.stride_tricks.as_strided(memory, spec.shape, strides, writeable=False), memory
    length, kept = {
        "wider": (columns + 16, slice(columns)),
        "shifted": (columns + 1, slice(1, None)),
        "stepped": (2 * columns - 1, slice(None, None, 2)),
    }.get(layout, (columns, slice(None)))
    memory = allocate((*outer, length))
    return memory[::-1] if layout == "reversed" else memory[..., kept], memory


def arguments_of(program, is_exact):
    views, memories = {}, {}
    for number, spec in enumerate(program.arrays):

        def allocate(shape, spec=spec, number=number):
            dtype, random = (
                np.dtype(getattr(numpy_tiles, spec.dtype)),
                np.random.default_rng(number),
            )
            size, at_end = math.prod(shape), program.seed % 4 > 0
            # The huge ones are mostly never touched, and NumPy's zeros then cost nothing.
            flat = (
                np.zeros(size, dtype) if spec.filled else between_guard_pages(size, dtype, at_end)
            )
            memory = flat.reshape(shape)
            part = memory[: spec.filled]
            values = random.integers(spec.low, spec.high + 1, part.shape, np.int32)
            part[...] = (
                values if is_exact or "int" in spec.dtype else values * random.random(part.shape)
            )
            return memory

        if spec.alias:
            views[spec.name] = views[spec.alias]
        else:
            views[spec.name], memories[spec.name] = _view(spec, allocate)
    return tuple(views.values()), memories


def _kernel(program, module, path):
    scope = {"ct": module, "math": math, "__name__": "generated"}
    exec(compile(program.source, path, "exec"), scope)
    return scope["kernel"]


def load_kernel(program, path):
    path.write_text(program.source)
    linecache.checkcache(str(path))
    return _kernel(program, ct, str(path))


def _trimmed(array, count):
    return array[tuple(slice(size - count * (size > 40)) for size in array.shape)]


def _run(program, module, kernel, is_exact=True):
    args, memories = arguments_of(program, is_exact)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            for number, grid in enumerate(program.grids):
                module.launch(None, grid, kernel, tuple(_trimmed(x, number) for x in args))
    except numpy_tiles.Fault as fault:
        return Outcome({}, fault.line)
    except tilejit.KernelError as error:
        return Outcome({}, error.location.line, error.message)
    return Outcome(memories)


def _difference(found, expected, zeros_have_signs=True):
    if found.line != expected.line or (expected.message and found.message != expected.message):
        return f"fails with {found[1:]}, expected {expected[1:]}"
    for name, wanted in expected.memories.items():
        have, bits = found.memories[name], f"u{wanted.itemsize}"
        if not np.array_equal(have.view(bits), wanted.view(bits)):
            have, wanted = have.astype(np.float64), wanted.astype(np.float64)
            wrong = ~same_numbers(have, wanted) & (zeros_have_signs or have != wanted)
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                return f"{wrong.sum()} of {name} differ: {at} is {have[at]}, expected {wanted[at]}"
    return ""


def _become(machine, patch):
    cpu, family = MACHINES[machine]
    if cpu in ("", "x86-64") or llvm.find_machine().vector_bytes >= 32:
        patch.setenv("TILEJIT_CPU", cpu if llvm.find_machine().is_x86 else "")
    retune(patch, family)
    if machine == "small pieces":  # or only the longest kernels would be outlined
        retune(patch, longest_function=150)
    imitate_dots(patch)


def check(program, disabling=False):
    """With `disabling`, also without each optimisation that it takes, and without all of them."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        _become(program.machine, patch)
        try:
            with collect_remarks() as remarks:
                found = _comparisons(
                    program, Path(folder, "generated.py"), patch, remarks if disabling else None
                )
                problem = next(filter(lambda pair: pair[1], found), ())
        finally:
            tilejit.set_num_threads(None)
    return Verdict(*problem)._replace(optimizations=frozenset(applied(remarks)))


def _comparisons(program, path, patch, remarks):
    """Each one's name, and the difference that it finds."""
    kernel = load_kernel(program, path)
    patch.setenv("TILEJIT_ENGINE", "interp")
    expected = _run(program, ct, kernel)
    reference = _run(program, numpy_tiles, _kernel(program, numpy_tiles, str(path)))
    yield "the interpreter against NumPy", _difference(expected, reference, zeros_have_signs=False)
    patch.setenv("TILEJIT_ENGINE", "jit")
    rounded = None
    for threads in THREADS:
        tilejit.set_num_threads(threads)
        difference = _difference(_run(program, ct, kernel), expected)
        yield (
            "compiled code against the interpreter",
            difference and f"{threads} threads: {difference}",
        )
        # With fractions, a sum in another order gives other bits.
        if program.is_ordered and not expected.line:
            found = _run(program, ct, kernel, is_exact=False)
            difference = _difference(found, rounded := rounded or found)
            yield (
                "rounding against that of one thread",
                difference and f"{threads} threads: {difference}",
            )
    for name in sorted({"all", "prefetch", *applied(remarks)}) if remarks else ():
        patch.setenv("TILEJIT_DISABLE", name)
        yield f"without {name}", _difference(_run(program, ct, kernel), expected)
        if rounded:
            yield f"rounding without {name}", _difference(_run(program, ct, kernel, False), rounded)


def shrink(program, still_fails):
    """Simplifies one choice after another, for as long as the kernel still fails."""
    simplified, tried = frozenset(), set()
    while untried := [name for name in program.choices if name not in tried]:
        tried.add(untried[-1])
        if still_fails(candidate := generate(program.seed, simplified | {untried[-1]})):
            program, simplified = candidate, simplified | {untried[-1]}
    return program
