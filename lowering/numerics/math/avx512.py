"""AVX-512 instructions that plain LLVM IR cannot ask for, on any number of lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilejit.lowering.llvmir.values import Operand, V, bits_of

_CURRENT_MODE = 4
_EMBEDDED_MODES = {"negative_inf": 9, "positive_inf": 10}


def _by_register(emit: Callable[..., V], values: Sequence[V], least_bits: int = 128) -> V:
    """Split values that are wider than a register, and repeat those that are too narrow."""
    first = values[0]
    lanes = min(max(first.lanes, least_bits // first.bits), 512 // first.bits)
    if lanes > first.lanes:
        picks = [lane % first.lanes for lane in range(lanes)]
        repeated = [v.splat(lanes) if v.lanes == 1 else v.shuffle(picks) for v in values]
        return emit(*repeated).shuffle(range(first.lanes))
    starts = range(0, first.lanes, lanes)
    parts = [emit(*(v.shuffle(range(at, at + lanes)) for v in values)) for at in starts]
    return first.b.concatenate(parts)


def _packed(value: V) -> str:
    return f"{'ps' if value.bits == 32 else 'pd'}.{value.lanes * value.bits}"


def instruction(name: str, *operands: Operand, control: int | None = None) -> V:
    """`v<name>ps` or `v<name>pd`, with `control` as its immediate byte."""
    b = next(operand.b for operand in operands if isinstance(operand, V))

    def emit(*values: V) -> V:
        first = values[0]
        args = [*values] + ([] if control is None else [b.i32(control)])
        if name != "fixupimm":  # its first operand already fills the lanes that a mask skips
            args.append(first.like(0))
        args.append(b.const(f"i{max(first.lanes, 8)}", -1))
        if first.lanes * first.bits == 512:
            args.append(b.i32(_CURRENT_MODE))
        callee = f"llvm.x86.avx512.mask.{name}.{_packed(first)}"
        return b.call(callee, first.kind, args, first.lanes, pure=True)

    return _by_register(emit, b.unify(*operands))


def fix_up(result: V, x: V, **answers: str) -> V:
    """Replace the result where `x` is a special value, as in `fix_up(y, x, zero="inf")`."""
    classes = ("quiet_nan", "signalling_nan", "zero", "one", "minus_inf", "inf", "negative")
    codes = {"-inf": 4, "inf": 5}
    table = sum(codes[answer] << 4 * classes.index(name) for name, answer in answers.items())
    return instruction("fixupimm", result, x, x.b.const(f"i{x.bits}", table), control=0)


def fma_rounded(x: V, y: V, z: V, mode: str) -> V:
    def emit(*values: V) -> V:
        args = [*values, x.b.i32(_EMBEDDED_MODES[mode])]
        callee = f"llvm.x86.avx512.vfmadd.{_packed(values[0])}"
        return x.b.call(callee, x.kind, args, values[0].lanes, pure=True)

    return _by_register(emit, [x, y, z], least_bits=512)


def look_up(table: Sequence[float], index: V) -> V:
    """Pick from 16 or 32 floats by the low bits of an i32 index."""
    b, lanes = index.b, 512 // bits_of("float")
    low, *high = (b.vector("float", table[at : at + lanes]) for at in range(0, len(table), lanes))

    def emit(picks: V) -> V:
        name = "vpermi2var.ps" if high else "permvar.sf"
        return b.call(f"llvm.x86.avx512.{name}.512", "float", [low, picks, *high], lanes, pure=True)

    return _by_register(emit, [index], least_bits=512)
