"""All that decides an object's code, apart from the source. It is the code cache's key."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tilejit.lowering.target.machine import Machine


class Sizes(NamedTuple):
    """The class of a launch's arrays."""

    may_have_few_rows: bool = True  # in a product
    few_rows: int = 0  # the products with a transposed B have at most so many, if known
    may_outgrow_caches: bool = True
    streams_long_rows: bool = False  # they do, and the largest has rows long enough to jam
    rows_within: int = 0  # bytes: an eighth of the L1 cache, or all of it, if those rows fit


class Specialization(NamedTuple):
    """The defaults assume nothing of a launch."""

    machine: Machine
    checked: bool = True
    disabled: tuple[str, ...] = ()
    rewrites: tuple[tuple[str, Hashable], ...] = ()  # each pass that applies, with its parameters
    views_in_bounds: bool = False  # then they need no checks, which saves a tenth of compile time
    unit_strides: tuple[int, ...] = ()  # the parameters that are 1
    sizes: Sizes = Sizes()
