"""Elementwise code for AArch64, run under QEMU, gives the bits that x86 with FMA gives."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.support.math_accuracy import ELEMENTS, FUNCTIONS, UNARY, arguments
from tests.support.vector_loop import MOST_LANES, TARGETS, compile_loop, make_op, write_loop
from tilejit.ir import types as t
from tilejit.ir.literals.floats import decode
from tilejit.ir.table import IEEE
from tilejit.lowering.llvmir.builder import Unit
from tilejit.runtime.jit import llvm

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
COUNT = 16 * MOST_LANES
DRIVER = f"""
#include <stdio.h>
extern void (*const loops[])(long, void *, void *, void *, void *);
static long result[{COUNT}], operands[3][{COUNT}];
int main(void) {{
    for (int i = 0; fread(operands, sizeof operands, 1, stdin); i++) {{
        loops[i]({COUNT}, result, operands[0], operands[1], operands[2]);
        fwrite(result, sizeof result, 1, stdout);
    }}
}}
"""


def cases(rng):
    def with_noise(name, sources, result, **attrs):
        arrays = [np.frombuffer(rng.bytes(COUNT * e.bytes), f"u{e.bytes}") for e in sources]
        return make_op(name, sources, result, **attrs), arrays

    for dtype, element in ELEMENTS.items():
        for name in FUNCTIONS:
            second = [] if name in UNARY else [t.I32 if name == "fpowi" else element]
            arrays = arguments(name, dtype, 80, rng)
            if name in ("sin", "cos", "tan"):  # two C libraries need not agree
                arrays = [a[~(abs(a) > 2**24)] for a in arrays]
            yield make_op(name, [element, *second], element), [np.resize(a, COUNT) for a in arrays]
    for element in (t.F16, t.BF16, t.F32, t.F64):
        for mode in IEEE:
            yield with_noise("fma", [element] * 3, element, rounding_mode=mode)
            yield with_noise("divf", [element] * 2, element, rounding_mode=mode)
        yield with_noise("maxf", [element] * 2, element)
        yield with_noise("ftoi", [element], t.I32, signedness="signed")
        yield with_noise("itof", [t.I64], element, signedness="unsigned")
    for element in (t.F16, t.BF16, t.TF32, t.E4M3, t.E5M2):
        yield with_noise("ftof", [t.F32], element)
        yield with_noise("ftof", [element], t.F64)


@pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR) and "x86-64-v3" in TARGETS),
    reason=f"needs {COMPILER}, {EMULATOR} and a CPU with AVX2",
)
def test_aarch64_agrees_with_x86(tmp_path):
    work = list(cases(np.random.default_rng(0)))
    unit = Unit(llvm.find_machine("generic", "aarch64-linux-gnu"))
    for number, (op, _) in enumerate(work):
        write_loop(unit, f"op{number}", op, unit.machine.lanes)
    names = ", ".join(f"ptr @op{number}" for number in range(len(work)))
    text = f"{unit}\n@loops = constant [{len(work)} x ptr] [{names}]"
    (tmp_path / "loops.o").write_bytes(llvm.object_code(text, unit.machine))
    (tmp_path / "main.c").write_text(DRIVER)
    subprocess.run([COMPILER, "-static", "main.c", "loops.o", "-lm"], cwd=tmp_path, check=True)
    slot = 8 * COUNT
    data = b"".join(
        b"".join(a.tobytes().ljust(slot) for a in arrays).ljust(3 * slot) for _, arrays in work
    )
    out = subprocess.check_output([EMULATOR, tmp_path / "a.out"], input=data)
    for number, (op, arrays) in enumerate(work):
        expected = compile_loop(op, TARGETS["x86-64-v3"])(*arrays)
        actual = np.frombuffer(out, expected.dtype, COUNT, number * slot)
        for pair in np.stack([actual, expected], 1)[actual != expected].tolist():
            element = op.result.element
            both_nan = element.is_float and np.isnan([decode(bits, element) for bits in pair]).all()
            assert both_nan, (op.name, element, op.attrs, pair)
