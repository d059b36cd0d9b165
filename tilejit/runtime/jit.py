"""The compiled variants of one kernel, and the plans that launch them."""

from __future__ import annotations

import functools
import itertools
import math
import os
import re
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from tilejit import settings
from tilejit.errors import launch_error
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Module
from tilejit.launch import Launch
from tilejit.lowering import abi
from tilejit.lowering.plan import Plan
from tilejit.lowering.target import Target
from tilejit.runtime import cache, llvm, widths
from tilejit.runtime.host import Host
from tilejit.runtime.pool import shared_pool
from tilejit.runtime.tensors import Tensors

if TYPE_CHECKING:
    from tilejit.lowering.lifting import Lifted
    from tilejit.runtime.products import Products
    from tilejit.runtime.trims import Trims


class Variant(NamedTuple):
    library: llvm.Library
    needs: abi.Needs


def _bytes_in(launch: Launch) -> int:
    return sum(math.prod(buffer.shape) * buffer.itemsize for buffer in launch.buffers)


def _is_small(launch: Launch) -> bool:
    return _bytes_in(launch) < widths.FEWEST_BYTES


def _without_owners(launch: Launch) -> Launch:
    return launch._replace(buffers=[each._replace(owner=None) for each in launch.buffers])


class Variants:
    def __init__(
        self, module: Module, function: Function, effects: Effects, rewrites: tuple[Any, ...] = ()
    ) -> None:
        """`rewrites` names what has been done to the module's own function."""
        self.module, self.function, self.effects = module, function, effects
        self._rewrites = rewrites
        self._trimmed: dict[tuple[int, ...], Variants] = {}
        self._compiled: dict[Any, Variant] = {}
        self._multiplies = any(op.name in ("mmaf", "mmai") for op in function.body.walk())
        self._strides: list[int] | None = None
        args = function.body.args
        self._pointers = [args.index(parameter) for parameter in effects.pointer_parameters]

    def _lower(self, target: Target, *facts: Any) -> tuple[str, abi.Needs]:
        """`facts` are the fields of the lowering's Options."""
        from tilejit.lowering.builder import Unit
        from tilejit.lowering.context import Options
        from tilejit.lowering.kernel import lower_kernel

        unit = Unit(target)
        needs = lower_kernel(unit, self.module, self.function, self.effects, Options(*facts))
        return str(unit), needs

    def listing(self, stage: str, target: Target | None = None) -> str:
        target = target or llvm.find_target(settings.cpu())
        text, _ = self._lower(target, settings.check() != "off")
        if stage == "llvm":
            return text
        return (llvm.assembly if stage == "asm" else llvm.optimized_ir)(text, target)

    def _build(self, target: Target, *facts: Any) -> Variant:
        source = self.module.source, self.function.name, self._rewrites
        key = cache.key_for(*source, target, *facts, llvm.version())
        if not settings.dump_dir() and (found := cache.fetch(key)):
            needs, code = abi.Needs(*found[0]), found[1]
        else:
            text, needs = self._lower(target, *facts)
            code = llvm.object_code(text, target)
            cache.store(key, needs, code)
            if folder := settings.dump_dir():
                self._dump(folder, key, text, target)
        return Variant(llvm.Library(code, [abi.ENTRY]), needs)

    def _dump(self, folder: str, key: str, text: str, target: Target) -> None:
        from tilejit.ir.printer import print_module

        stem = os.path.join(
            folder, f"{re.sub(r'[^A-Za-z0-9_]', '_', self.function.name[:80])}-{key[:8]}"
        )
        listings = {
            "mlir": print_module(self.module, True),
            "ll": text,
            "s": llvm.assembly(text, target),
        }
        try:
            os.makedirs(folder, exist_ok=True)
            for suffix, listing in listings.items():
                with open(f"{stem}.{suffix}", "w", encoding="utf-8") as file:
                    file.write(listing)
        except OSError as error:
            message = f"cannot write to TILEJIT_DUMP_DIR, {folder}: {error.strerror}"
            raise launch_error(ValueError, message) from None

    @functools.cached_property
    def _widths(self) -> widths.Widths:
        return widths.Widths(self.function, self.effects)

    @functools.cached_property
    def _products(self) -> Products:
        from tilejit.runtime.products import Products

        return Products(self.function, self.effects)

    def _variant(
        self, launch: Launch, checked: bool, specialize: bool, doublings: tuple[int, ...]
    ) -> Variant:
        ones: tuple[int, ...] = ()
        if specialize and 1 in launch.values:
            if self._strides is None:
                self._strides = Plan(self.function).stride_parameters()
            ones = tuple(number for number in self._strides if launch.values[number] == 1)
        # Leaving out the code for a product of a few rows saves a tenth of the compile time.
        short = self._multiplies and widths.may_have_few_rows(launch)
        depth = few_rows = 0
        if self._multiplies and not _is_small(launch):
            depth = 0 if short else self._products.depth(launch)
            few_rows = self._products.few_rows(launch) if short else 0
        large = _bytes_in(launch) >= abi.LARGE_LAUNCH
        first = self._widths.first_axis(launch, doublings) if not _is_small(launch) else 0
        key = settings.cpu(), checked, ones, short, large, first, doublings, depth, few_rows
        if key not in self._compiled:  # two threads may both build it, which does no harm
            self._compiled[key] = self._build(llvm.runnable_target(key[0]), *key[1:])
        return self._compiled[key]

    @functools.cached_property
    def _lifted(self) -> tuple[Lifted, Variants, Tensors] | None:
        if not any(
            op.name in ("load_ptr_tko", "store_ptr_tko") for op in self.function.body.walk()
        ):
            return None
        from tilejit.lowering.lifting import lifted

        if not (found := lifted(self.function)):
            return None
        effects = Effects(found.function)
        variants = Variants(self.module, found.function, effects, ("lifted",))
        return found, variants, Tensors(found.function, effects)

    def repeater(self, launch: Launch, check: str, specialize: bool = True) -> Callable[..., None]:
        """A function `run(gx, gy, gz, *values)`. With `specialize`, strides of 1 must stay 1."""
        if _is_small(launch) or not self._lifted:
            return self._fitted(launch, check, specialize)
        (_, views, longest_side), variants, tensors = self._lifted
        if not tensors.are_like_pointers(views, launch, repeats=not specialize):
            return self._fitted(launch, check, specialize)
        usual, bare = variants._fitted(launch, check, specialize), _without_owners(launch)
        as_written = functools.cache(lambda: self._resized(bare, check, specialize))

        def run(*words: int) -> None:
            (usual if max(words[:3]) <= longest_side else as_written())(*words)

        return run

    @functools.cached_property
    def _trims(self) -> Trims:
        from tilejit.runtime.trims import Trims

        return Trims(self.function, self.effects)

    def _fitted(self, launch: Launch, check: str, specialize: bool) -> Callable[..., None]:
        lengths = () if _is_small(launch) else self._trims.choose(launch, repeats=not specialize)
        if not any(lengths):
            return self._resized(launch, check, specialize)
        if lengths not in self._trimmed:
            function, rewrites = self._trims.function(lengths), (*self._rewrites, lengths)
            self._trimmed[lengths] = Variants(self.module, function, Effects(function), rewrites)
        return self._trimmed[lengths]._resized(launch, check, specialize)

    def _resized(self, launch: Launch, check: str, specialize: bool) -> Callable[..., None]:
        threads = 1 if self.effects.prints else settings.num_threads()
        doublings = widths.AS_WRITTEN if _is_small(launch) else self._widths.choose(launch, threads)
        build = functools.partial(self._builtin, check != "off", specialize, threads)
        if min(doublings) >= 0:
            return build(launch, doublings)
        # A block that is cut up loses the order between its loads and stores, so a repeat whose
        # arrays overlap keeps its blocks whole.
        builtin = functools.cache(functools.partial(build, _without_owners(launch)))
        overlaps = self._overlapping_distances(launch)
        uncut = self._widths.choose(launch, threads, may_cut=False)

        def run(*words: int) -> None:
            overlap = any(least < words[j] - words[i] < most for i, j, least, most in overlaps)
            builtin(uncut if overlap else doublings)(*words)

        return run

    def _overlapping_distances(self, launch: Launch) -> list[tuple[int, int, int, int]]:
        """For a written array and each other: their words, and the distances where they overlap."""
        args, reach = self.function.body.args, {}
        for number, buffer in zip(self._pointers, launch.buffers, strict=False):
            reach[number] = [end - buffer.address for end in buffer.span]
        return [
            (3 + i, 3 + j, reach[i][0] - reach[j][1], reach[i][1] - reach[j][0])
            for i, j in itertools.combinations(reach, 2)
            if args[i] in self.effects.written or args[j] in self.effects.written
        ]

    def _builtin(
        self,
        checked: bool,
        specialize: bool,
        threads: int,
        launch: Launch,
        doublings: tuple[int, ...],
    ) -> Callable[..., None]:
        variant, pool = self._variant(launch, checked, specialize, doublings), shared_pool()
        needs, work = variant.needs, variant.needs.block_work + 1
        cuts, merges = -sum(min(n, 0) for n in doublings), sum(max(n, 0) for n in doublings)
        spans = []
        for number, buffer in enumerate(launch.buffers):
            (low, high), relative = buffer.span, number < len(self._pointers)
            spans += [self._pointers[number] if relative else -1, low - buffer.address * relative]
            spans += [high - low, buffer.writable]
        spans += [-1, 0, 0, 0] * (threads if needs.has_allocas else 0)
        panels, panel_bytes = pool.panels() if needs.uses_panels else (0, 0)
        plan = {
            "pool": pool.address,
            "entry": variant.library.addresses[abi.ENTRY],
            "panels": panels,
            "panel_bytes": panel_bytes,
            "value_count": len(launch.values),
            "span_count": len(spans) // len(abi.TEMPLATE.fields),
            "scratch_span": len(launch.buffers),
            "threads": threads,
            "arena_bytes": needs.arena_bytes,
            "smallest_chunk": needs.smallest_chunk << merges,
            # Progress is counted in whole chunks.
            "largest_chunk": (math.prod(launch.grid) << cuts) // 200
            if launch.progress
            else abi.NO_LIMIT,
            "spins": needs.spins,
            "blocks_to_share": (abi.WORK_TO_SHARE << merges) // work,
            "cuts": cuts,
        }
        words = [*map(plan.__getitem__, abi.PLAN.fields), *spans]
        host = Host(self.module, self.function, self.effects, launch, variant, cuts)
        run: Callable[..., None] = pool.builtin(struct.pack(f"{len(words)}q", *words), host)
        return run
