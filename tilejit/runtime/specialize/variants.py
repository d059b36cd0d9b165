"""Chooses how a kernel is rewritten for a launch, and keeps the variants that are compiled."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from tilejit import settings
from tilejit.ir.nodes import Function
from tilejit.launch import Grid, Launch
from tilejit.lowering import abi
from tilejit.lowering.analysis.uses import Plan
from tilejit.lowering.facts import Tensors
from tilejit.lowering.passes import block_sizes
from tilejit.lowering.target.machine import Machine
from tilejit.runtime.jit import llvm
from tilejit.runtime.jit.compile import Builds, Variant

if TYPE_CHECKING:
    from tilejit.lowering.passes.prove_inbounds import Inbounds
    from tilejit.lowering.passes.raise_views import Lifted
    from tilejit.runtime.specialize.grids import Grids
    from tilejit.runtime.specialize.products import Products
    from tilejit.runtime.specialize.trims import Trims
    from tilejit.runtime.specialize.trips import Trips

Run = Callable[..., None]  # takes the words of a launch: its grid, then its values
_WALKED_ROW = 1536  # bytes. A lone loop along such rows keeps ahead of memory better than its body


def _bytes_in(launch: Launch) -> int:
    return sum(math.prod(buffer.shape) * buffer.itemsize for buffer in launch.buffers)


def _is_small(launch: Launch) -> bool:
    return _bytes_in(launch) < block_sizes.FEWEST_BYTES


def _row_bytes(launch: Launch) -> int:
    largest = max(launch.buffers, key=lambda buffer: math.prod(buffer.shape))
    return math.prod(largest.shape[-1:]) * largest.itemsize


def _has_long_rows(launch: Launch) -> bool:
    return _row_bytes(launch) >= llvm.runnable_machine(settings.cpu()).tuning.long_row


def _without_owners(launch: Launch) -> Launch:
    return launch._replace(buffers=[each._replace(owner=None) for each in launch.buffers])


def _on_grid(launch: Launch, grid: Grid) -> Launch:
    """Its progress still counts the blocks of its own grid."""
    report, blocks = launch.progress, math.prod(launch.grid)
    scaled = (lambda done, total: report(done * blocks // total, blocks)) if report else None
    return launch._replace(grid=grid, progress=scaled)


def _guarded(guard: Callable[[Sequence[int]], bool], usual: Run, general: Callable[[], Run]) -> Run:
    """`usual`, for the repeats whose words pass the guard. The other is made once it is needed."""
    general = functools.cache(general)
    return lambda *words: (usual if guard(words) else general())(*words)


class Variants:
    def __init__(self, builds: Builds) -> None:
        self.builds, function = builds, builds.function
        self.function, self.effects = function, builds.effects
        self._unchecked: dict[tuple[int, ...], Variants] = {}
        self._trimmed: dict[tuple[int, ...], Variants] = {}
        self._unlooped: dict[tuple[int, ...], Variants] = {}
        self._compiled: dict[Any, Variant] = {}
        self._multiplies = any(op.name in ("mmaf", "mmai") for op in function.body.walk())
        self._loops_without_products = not self._multiplies and any(
            op.name == "for" for op in function.body.walk()
        )
        self._strides: list[int] | None = None

    def listing(self, stage: str, machine: Machine | None = None) -> str:
        return self.builds.listing(stage, machine)

    def _rewritten(self, function: Function, name: str, parameters: Hashable = None) -> Variants:
        return Variants(self.builds.rewritten(function, name, parameters))

    @functools.cached_property
    def _tensors(self) -> Tensors:
        return Tensors(self.function, self.effects)

    @functools.cached_property
    def _widths(self) -> block_sizes.Widths:
        return block_sizes.Widths(self.function, self.effects)

    @functools.cached_property
    def _products(self) -> Products:
        from tilejit.runtime.specialize.products import Products

        return Products(self.function, self.effects)

    def _variant(
        self,
        launch: Launch,
        checked: bool,
        fit: bool,
        specialize: bool,
        log2_factors: tuple[int, ...],
    ) -> Variant:
        """With `fit`, the views need no checks, which saves a tenth of the compile time."""
        size = _bytes_in(launch)
        ones: tuple[int, ...] = ()
        if specialize and 1 in launch.values:
            if self._strides is None:
                self._strides = Plan(self.function).stride_parameters()
            ones = tuple(number for number in self._strides if launch.values[number] == 1)
        # Leaving out the code for a product of a few rows saves as much.
        short = self._multiplies and block_sizes.may_have_few_rows(launch)
        depth = few_rows = 0
        if self._multiplies and size >= block_sizes.FEWEST_BYTES:
            depth = 0 if short else self._products.depth(launch, repeats=not specialize)
            few_rows = self._products.few_rows(launch) if short else 0
        large, may_turn = size >= abi.LARGE_LAUNCH, fit and size >= block_sizes.FEWEST_BYTES
        first = self._widths.first_axis(launch, log2_factors) if may_turn else 0
        may_walk = self._loops_without_products and size >= block_sizes.FEWEST_BYTES
        bounds = abi.STRIP_ROWS if may_walk else ()
        rows_within = next((bound for bound in bounds if _row_bytes(launch) <= bound), 0)
        sizes = short, large, large and _has_long_rows(launch), rows_within
        key = settings.cpu(), checked, fit, ones, *sizes, first, log2_factors, depth, few_rows
        if key not in self._compiled:  # two threads may both build it, which does no harm
            self._compiled[key] = self.builds.build(llvm.runnable_machine(key[0]), *key[1:])
        return self._compiled[key]

    @functools.cached_property
    def _lifted(self) -> tuple[Lifted, Variants] | None:
        if not any(
            op.name in ("load_ptr_tko", "store_ptr_tko") for op in self.function.body.walk()
        ):
            return None
        from tilejit.lowering.passes.raise_views import lifted

        found = lifted(self.function)
        return (found, self._rewritten(found.function, "raise-views")) if found else None

    def repeater(self, launch: Launch, check: str, specialize: bool = True) -> Run:
        """A function `run(gx, gy, gz, *values)`. With `specialize`, strides of 1 must stay 1."""
        if _is_small(launch):
            return self._resized(launch, check, specialize)
        if not self._inbounds:
            return self._without_single_trips(launch, check, specialize)
        proved = self._inbounds.proved
        serials = (
            self._inbounds.marked if check == "off" else proved((*launch.grid, *launch.values))
        )
        if not serials:
            return self._without_single_trips(launch, check, specialize)
        if serials not in self._unchecked:
            from tilejit.lowering.passes.prove_inbounds import without_inbounds

            function = without_inbounds(self.function, set(serials))
            self._unchecked[serials] = self._rewritten(function, "prove-inbounds", serials)
        bare = _without_owners(launch)
        return _guarded(
            lambda words: check == "off" or proved(words) == serials,
            self._unchecked[serials]._without_single_trips(launch, check, specialize),
            lambda: self._without_single_trips(bare, check, specialize),
        )

    @functools.cached_property
    def _inbounds(self) -> Inbounds | None:
        if not any(any(op.attrs.get("inbounds", ())) for op in self.function.body.walk()):
            return None
        from tilejit.lowering.passes.prove_inbounds import Inbounds

        return Inbounds(self.function)

    def _without_single_trips(self, launch: Launch, check: str, specialize: bool) -> Run:
        words = *launch.grid, *launch.values
        loops = self._trips.single(words) if self._loops_without_products else ()
        if not loops or (len(loops) == 1 and _row_bytes(launch) >= _WALKED_ROW):
            return self._on_views(launch, check, specialize)
        if loops not in self._unlooped:
            from tilejit.lowering.passes.inline_single_trip import without_loops

            function = without_loops(self.function, set(loops))
            self._unlooped[loops] = self._rewritten(function, "inline-single-trip", loops)
        bare, single = _without_owners(launch), self._trips.single
        return _guarded(
            lambda words: single(words) == loops,
            self._unlooped[loops]._on_views(launch, check, specialize),
            lambda: self._on_views(bare, check, specialize),
        )

    @functools.cached_property
    def _trips(self) -> Trips:
        from tilejit.runtime.specialize.trips import Trips

        return Trips(self.function)

    def _on_views(self, launch: Launch, check: str, specialize: bool) -> Run:
        if not self._lifted:
            return self._regridded(launch, check, specialize)
        (_, views, longest_side), variants = self._lifted
        if not variants._tensors.are_plain(views, launch, repeats=not specialize):
            return self._fitted(launch, check, specialize)
        bare = _without_owners(launch)
        return _guarded(
            lambda words: max(words[:3]) <= longest_side,
            variants._regridded(launch, check, specialize),
            lambda: self._resized(bare, check, specialize),
        )

    @functools.cached_property
    def _regridding(self) -> tuple[Grids, Variants] | None:
        from tilejit.lowering.passes.normalize_grid import regridding

        if not (found := regridding(self.function, self.effects)):
            return None
        from tilejit.runtime.specialize.grids import Grids

        return Grids(self.function, found), self._rewritten(found.function, "normalize-grid")

    def _regridded(self, launch: Launch, check: str, specialize: bool) -> Run:
        if not self._regridding:
            return self._fitted(launch, check, specialize)
        as_written = functools.cache(
            functools.partial(self._fitted, _without_owners(launch), check, specialize)
        )
        grids, variants = self._regridding
        if not self._tensors.are_plain(grids.views, launch, repeats=not specialize):
            return as_written()
        # A loop's trips ran in order, and could pass values on through arrays that overlap.
        overlap = self._overlap_test(launch) if grids.undoes_a_loop else lambda words: False
        words = *launch.grid, *launch.values
        if not (box := grids.covered(words)) or overlap(words):
            return as_written()
        new = _on_grid(launch, box)
        if not grids.undoes_a_loop and variants._resizing(new) <= self._resizing(launch):
            return as_written()
        usual = variants._fitted(new, check, specialize)

        def run(*words: int) -> None:
            if (box := grids.covered(words)) and not overlap(words):
                usual(*box, *words[3:])
            else:
                as_written()(*words)

        return run

    def _resizing(self, launch: Launch) -> int:
        """How many times its blocks would be doubled or halved."""
        return sum(map(abs, self._widths.choose(launch, settings.num_threads())))

    @functools.cached_property
    def _trims(self) -> Trims:
        from tilejit.runtime.specialize.trims import Trims

        return Trims(self.function, self.effects)

    def _fitted(self, launch: Launch, check: str, specialize: bool) -> Run:
        lengths = self._trims.choose(launch, repeats=not specialize)
        if not any(lengths):
            return self._resized(launch, check, specialize)
        if lengths not in self._trimmed:
            self._trimmed[lengths] = self._rewritten(
                self._trims.function(lengths), "shrink-tiles", lengths
            )
        return self._trimmed[lengths]._resized(launch, check, specialize)

    def _resized(self, launch: Launch, check: str, specialize: bool) -> Run:
        threads = 1 if self.effects.prints else settings.num_threads()
        fit = self._tensors.lie_inside(launch, repeats=not specialize)
        may_resize = fit and not _is_small(launch)
        log2_factors = (
            self._widths.choose(launch, threads) if may_resize else block_sizes.AS_WRITTEN
        )

        def build(launch: Launch, log2_factors: tuple[int, ...]) -> Run:
            variant = self._variant(launch, check != "off", fit, specialize, log2_factors)
            return self.builds.builtin(variant, launch, threads, log2_factors)

        if min(log2_factors) >= 0:
            return build(launch, log2_factors)
        # A block that is cut up loses the order between its loads and stores, so a repeat whose
        # arrays overlap keeps its blocks whole.
        builtin = functools.cache(functools.partial(build, _without_owners(launch)))
        overlap = self._overlap_test(launch)
        uncut = self._widths.choose(launch, threads, may_cut=False)

        def run(*words: int) -> None:
            builtin(uncut if overlap(words) else log2_factors)(*words)

        return run

    def _overlap_test(self, launch: Launch) -> Callable[[Sequence[int]], bool]:
        """Tells from a launch's words whether an array that is written overlaps another."""
        args, arrays = self.function.body.args, []
        for number, buffer in zip(self.builds.pointers, launch.buffers, strict=False):
            low, high = (end - buffer.address for end in buffer.span)
            arrays.append((3 + number, low, high, args[number] in self.effects.written))

        def overlap(words: Sequence[int]) -> bool:
            spans = [(words[n] + low, words[n] + high, written) for n, low, high, written in arrays]
            end_of_any = end_of_written = 0
            for low, high, written in sorted(spans):
                if low < (end_of_any if written else end_of_written):
                    return True
                end_of_any = high if high > end_of_any else end_of_any
                end_of_written = high if written and high > end_of_written else end_of_written
            return False

        return overlap
