"""What an op takes for granted about its operands, and the lanes in which that is false."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tilejit.interp.numbers import Array, Rule, decode, integer
from tilejit.interp.views import Tensor
from tilejit.ir import types as t
from tilejit.ir.nodes import Bounded, DivBy, Function, Op, Value

_EXACT: dict[str, Rule] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "negi": operator.neg,
    "shli": lambda a, count: a << np.minimum(count % (1 << 64), 64),
    "trunci": lambda a: a,
}
_SIGNS = {"no_signed_wrap": [True], "no_unsigned_wrap": [False], "no_wrap": [True, False]}


def integer_range(op: Op) -> tuple[float, float] | None:
    """The whole numbers for which an `ftoi` is defined, if it is not for all."""
    if op.result.element is t.I1 or op.attrs.get("saturating"):
        return None
    is_signed = op.attrs["signedness"] == "signed"
    end = 2.0 ** (op.result.element.bits - is_signed)
    return -end * is_signed, end


def undefined_lanes(op: Op, tiles: list[Array], result: Array) -> Iterator[tuple[str, Array]]:
    """Each way in which an integer op's result can be undefined, and where it is."""
    if op.name in ("divi", "remi"):
        yield f"'{op.name}' divides by zero", tiles[1] == 0
    if op.name == "divi" and op.attrs["signedness"] == "signed":
        lowest = 1 << op.result.element.bits - 1
        overflows = (tiles[0] == lowest) & (tiles[1] == 2 * lowest - 1)
        yield "'divi' divides the lowest integer by -1", overflows
    if op.name == "ftoi" and (bounds := integer_range(op)):
        number = np.trunc(decode(tiles[0], op["source"].element))
        inside = (number >= bounds[0]) & (number < bounds[1])
        yield f"this conversion meets a float outside the range of {op.result.element}", ~inside
    for signed in _SIGNS.get(op.attrs.get("overflow", ""), ()):
        numbers = [integer(np.atleast_1d(tile), op.inputs[0].element, signed) for tile in tiles]
        exact = _EXACT[op.name](*(number.astype(object) for number in numbers))
        wraps = exact != integer(result, op.result.element, signed)
        yield f"'{op.name}' overflows despite {op.attrs['overflow']}", wraps.reshape(result.shape)


def unused_strides(function: Function) -> set[Value]:
    """Values that serve only as the stride of an axis of size 1, which no address depends on.

    cuTile knowingly makes a false assumption about such a stride, to steer the GPU's compiler.
    """
    uses = Counter(value for op in function.body.walk() for value in op.inputs)
    for op in function.body.walk():
        if op.name == "make_tensor_view" and isinstance(type := op.result.type, t.TensorView):
            sizes = [n for n, stride in zip(type.shape, type.strides, strict=True) if not stride]
            strides = zip(op.operands["dynamicStrides"], sizes, strict=True)
            uses.subtract(stride for stride, size in strides if size == 1)
    return {value for value, count in uses.items() if count == 0}


def _group_starts(numbers: Array, axis: int, size: int) -> tuple[Array, Array]:
    """For each element, the first of its group along an axis, and how far it is from that one."""
    position = np.arange(numbers.shape[axis])
    distance = position % max(size, 1)
    starts = numbers.take(position - distance, axis)
    return starts, distance.reshape(-1, *[1] * (numbers.ndim - axis - 1)).astype(numbers.dtype)


def assumption(op: Op, value: Array | Tensor) -> tuple[str, Array, Array]:
    """What an `assume` says in words, the numbers that it is about, and where it is false."""
    predicate, step = op.attrs["predicate"], 1
    if isinstance(value, Tensor):
        numbers = value.base["address"]
    elif isinstance(element := op.result.element, t.Pointer):
        numbers, step = value["address"], element.pointee.bytes
    else:
        numbers = integer(value, element, signed=True)
    if isinstance(predicate, Bounded):
        lower = -(1 << 63) if predicate.lower is None else predicate.lower
        upper = (1 << 63) - 1 if predicate.upper is None else predicate.upper
        bounds = zip(("at least", "at most"), predicate, strict=True)
        text = " and ".join(f"{words} {bound}" for words, bound in bounds if bound is not None)
        return text, numbers, (numbers < lower) | (numbers > upper)
    if isinstance(predicate, DivBy):
        text = f"divisible by {predicate.divisor}"
        if predicate.every is None or predicate.along is None:
            return text, numbers, numbers % predicate.divisor != 0
        starts, distance = _group_starts(numbers, predicate.along, predicate.every)
        counts_up = (numbers >= starts) & (numbers - starts == distance * step)
        text = f"in runs of {predicate.every} along axis {predicate.along} that start {text}"
        return text, numbers, ~counts_up | (starts % predicate.divisor != 0)
    starts = numbers
    for axis, size in enumerate(predicate.sizes):
        starts, _ = _group_starts(starts, axis, size)
    return f"the same in groups of {list(predicate.sizes)}", numbers, numbers != starts
