"""The text of --grid and of --arg's values, turned into numbers and arrays."""

from __future__ import annotations

import math
import os
import re

import numpy as np

from tilejit import limits
from tilejit.errors import LaunchError
from tilejit.harness.storage import Array, from_bits, to_bits
from tilejit.ir import types as t
from tilejit.launch import Grid
from tilejit.runtime.arguments import parse_grid, scalar_bits
from tilejit.system.memory import physical_bytes

GENERATORS = ("zeros", "ones", "arange", "rand")
_RANDOM_INTEGERS = 100
_CHUNK = 1 << 20
_FORMS = "a number, a list (1,2,3), a .npy file, or zeros:, ones:, arange: or rand: with a shape"


def _items(text: str, separators: str) -> list[str]:
    """The items of a list, with or without brackets, spaces and a last comma."""
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("()", "[]"):
        inner = inner[1:-1]
    return re.split(rf"\s*[{separators}]\s*|\s+", inner.strip().removesuffix(",").strip())


def _sizes(text: str) -> list[int] | None:
    items = _items(text, ",xX\u00d7")
    whole = all(re.fullmatch(r"[0-9]{1,30}", item) for item in items)
    return [int(item) for item in items] if whole else None


def read_grid(text: str) -> Grid:
    if (sizes := _sizes(text)) is None:
        raise LaunchError(f"the grid is {text[:40]!r}, expected whole numbers such as 4 or 4,2,1")
    return parse_grid(sizes)


def names_file(text: str) -> bool:
    return text.strip().lower().endswith(".npy")


def _number(text: str, element: t.Scalar) -> int | float:
    word = text.strip().lower().replace("\u2212", "-")
    if word in ("true", "false"):
        return word == "true"
    try:
        value = int(word, 16 if "0x" in word else 10)
        return -0.0 if element.is_float and word.startswith("-") and not value else value
    except ValueError:
        pass
    try:
        real = float.fromhex(word) if "0x" in word else float(word)
    except (ValueError, OverflowError):
        raise LaunchError(f"{text[:40]!r} is not a number") from None
    if math.isinf(real) and "inf" not in word:
        raise LaunchError(f"{text[:40]} does not fit {element}")
    exactly_whole = real.is_integer() and abs(real) < 1 << 53
    return int(real) if exactly_whole and not element.is_float else real


def read_scalar(text: str, element: t.Scalar) -> int | float:
    if names_file(text):
        from tilejit.harness.npy import read_npy

        stored = read_npy(os.path.expanduser(text.strip()))
        if stored.size != 1 or stored.dtype.kind not in "biuf":
            raise LaunchError(f"{text} does not hold the single number that {element} needs")
        text = str(stored.item())
    if "," in text or ":" in text:
        raise LaunchError(f"the parameter takes one {element} number, not an array")
    value = _number(text, element)
    scalar_bits(value, element, "the value")
    return value


def _check_size(shape: list[int] | tuple[int, ...], element: t.Scalar) -> None:
    if len(shape) > limits.RANK:
        raise LaunchError(f"the shape is past the limit of {limits.RANK} axes")
    memory = physical_bytes()
    if math.prod(size or 1 for size in shape) * element.bytes > memory:
        raise LaunchError(
            f"an array of {'x'.join(map(str, shape))} {element} elements is past the limit of "
            f"this machine's memory, {memory / (1 << 30):.1f} GiB"
        )


def generate(kind: str, shape: list[int] | tuple[int, ...], element: t.Scalar, seed: int) -> Array:
    """One of GENERATORS. `rand` is uniform: floats from 0 to 1, integers from 0 to 99."""
    _check_size(shape, element)
    bits = np.zeros(shape, f"u{element.bytes}")
    if kind == "ones":
        bits[...] = scalar_bits(1, element, "one")
    elif kind != "zeros":
        flat, random = bits.reshape(-1), np.random.default_rng(seed) if kind == "rand" else None
        for start in range(0, flat.size, _CHUNK):  # so that no wide copy of the whole is made
            count = min(_CHUNK, flat.size - start)
            if random is None:
                values: Array = np.arange(start, start + count)
            elif element.is_float:
                values = random.random(count)
            else:
                values = random.integers(_RANDOM_INTEGERS, size=count)
            flat[start : start + count] = to_bits(values, element)
    return from_bits(bits, element)


def _listed(text: str, element: t.Scalar) -> Array:
    try:
        values = [_number(item, element) for item in _items(text, ",")]
    except LaunchError as error:
        error.notes.append(f"an array is {_FORMS}")
        raise
    bits = [scalar_bits(value, element, f"element {i}") for i, value in enumerate(values)]
    unsigned = np.array(bits, f"u{element.bytes}")
    if not element.is_float and element is not t.I1 and max(values) >= 1 << element.bits - 1:
        return unsigned  # so that it prints as it was written
    return from_bits(unsigned, element)


def read_array(text: str, element: t.Scalar, seed: int) -> Array:
    if names_file(text):
        from tilejit.harness.npy import convert, read_npy

        stored = read_npy(os.path.expanduser(text.strip()))
        _check_size(stored.shape, element)
        return convert(stored, element, text.strip())
    kind, colon, shape_text = (part.strip() for part in text.partition(":"))
    if not colon:
        return _listed(text, element)
    if kind not in GENERATORS:
        raise LaunchError(f"expected {_FORMS}, found {text[:40]!r}")
    if (shape := _sizes(shape_text)) is None:
        raise LaunchError(f"the shape is {shape_text[:40]!r}, expected one such as 128 or 64x32")
    return generate(kind, shape, element, seed)
