"""How Rust spells Tile IR's types, constants, names and strings."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from tilejit.errors import Location, UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.nodes import Op

CRATE_VERSION = "0.5"
LARGEST_RANK = 6
# The rank-0 tiles that are written as plain Rust numbers.
PRIMITIVES = (t.I1, t.I32, t.I64, t.F32, t.F64)
_KEYWORDS = """
    abstract as async await become box break const continue crate do dyn else enum extern false
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self
    static struct super trait true try type typeof unsafe unsized use virtual where while yield
"""
# A variable of such a name would hide a function that later code calls.
_FUNCTIONS = """
    alloca atan2 bitcast broadcast cat ceil constant cos cosh exp exp2 extract floor fma insert iota
    log log2 max min mma pack permute pow reduce reshape rsqrt scan select sin sinh sqrt tan tanh
    unpack addf subf mulf divf remf negf absf maxf minf addi subi muli divi remi negi absi maxi mini
    andi ori xori shli shri cmpi cmpf mmaf mmai exti trunci ftof ftoi itof mulhii fpowi addptr
    ceil_div reduce_sum reduce_max reduce_min reduce_prod join_tokens broadcast_scalar max_tile
    min_tile num_tiles kernels main f16 bf16 tf32 i4
"""
_RESERVED = frozenset((_KEYWORDS + _FUNCTIONS).split())


class Code(NamedTuple):
    """An expression."""

    text: str
    precedence: int = 0  # of its outermost operator; the higher, the looser

    def within(self, precedence: int) -> str:
        return f"({self.text})" if self.precedence > precedence else self.text


class Missing(Exception):
    """What the crate cannot say. Whoever knows the op turns it into an error."""


def refusal(what: str, location: Location, op: Op | None = None) -> UnsupportedError:
    subject = f"this '{op.name}'" if op else "this kernel"
    return UnsupportedError(
        f"cannot translate {subject}: cutile {CRATE_VERSION} has no {what}", location
    )


def identifier(name: str) -> str:
    """In snake case, and only of what Rust allows."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name[:60]).lower()
    plain = "_".join(re.findall(r"[a-z0-9]+", words)) or "value"
    plain = f"v{plain}" if plain[0].isdigit() else plain
    return f"{plain}_" if plain in _RESERVED else plain


def string(text: str) -> str:
    escapes = {'"': r"\"", "\\": r"\\", "\n": r"\n", "\t": r"\t"}
    plain = (escapes.get(c) or (c if " " <= c <= "~" else rf"\u{{{ord(c):x}}}") for c in text)
    return f'"{"".join(plain)}"'


def camel_case(name: str) -> str:
    return name.title().replace("_", "")


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def sizes(shape: Iterable[int | None]) -> str:
    known = [-1 if size is None else size for size in shape]
    if len(known) > LARGEST_RANK:
        raise Missing(f"rank above {LARGEST_RANK}")
    if max(known, default=0) >= 1 << 31:
        raise Missing("size or stride of 2^31 or more")
    return f"{{ [{listed(known)}] }}"


def shape(of: Iterable[int]) -> str:
    return f"shape!{sizes(of).strip('{ }')}"


def array(of: Iterable[int]) -> str:
    return f"const_array!{sizes(of).strip('{ }')}"


def element(of: t.Element, unsigned: bool = False) -> str:
    if isinstance(of, t.Pointer):
        return f"*mut {element(of.pointee)}"
    if of is t.I1:
        return "bool"
    if unsigned and of is t.I4:
        raise Missing("unsigned 4-bit integers")
    return f"u{of.bits}" if unsigned else of.name.lower()


def tile_type(of: t.TileType, unsigned: bool = False) -> str:
    kind = "PointerTile" if isinstance(of.element, t.Pointer) else "Tile"
    return f"{kind}<{element(of.element, unsigned)}, {sizes(of.shape)}>"


def is_primitive(of: t.Type) -> bool:
    return isinstance(of, t.TileType) and not of.shape and of.element in PRIMITIVES


def type_of(of: t.Type) -> str:
    if isinstance(of, t.TileType):
        return element(of.element) if is_primitive(of) else tile_type(of)
    if isinstance(of, t.TensorView):
        return f"Tensor<{element(of.element)}, {sizes(of.shape)}>"
    if isinstance(of, t.TileView):
        start = f"{element(of.tensor.element)}, {sizes(of.tile)}"
        if of.sparse_dim is not None:
            return f"GatherScatterView<{start}, {of.sparse_dim}>"
        if of.traversal:
            return f"StridedView<{start}, {sizes(of.traversal)}, {sizes(of.dim_map)}>"
        return f"Partition<{start}>"
    return "Token"


def literal(bits: int, of: t.Element) -> str | None:
    """None for a value that has no literal, such as NaN, and for a type that has none."""
    if of is t.I1:
        return "true" if bits else "false"
    if of in (t.I8, t.I16, t.I32, t.I64):
        return f"{t.to_signed(bits, of.bits)}{of}"
    if of not in (t.F32, t.F64) or not math.isfinite(value := floats.decode(bits, of)):
        return None
    shortest = (f"{value:.{digits}g}" for digits in range(1, 18))
    code = "f" if of is t.F32 else "d"
    text = next(s for s in shortest if _packs_as(float(s), value, code))
    return f"{float(text)!r}{of}".replace("e+", "e")


def _packs_as(number: float, value: float, code: str) -> bool:
    try:
        return struct.pack(f"<{code}", number) == struct.pack(f"<{code}", value)
    except OverflowError:
        return False
