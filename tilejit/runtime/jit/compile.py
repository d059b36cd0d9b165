"""Compiles one form of a kernel, or finds it on disk, and makes the builtin that launches it."""

from __future__ import annotations

import math
import os
import re
import struct
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from tilejit import settings
from tilejit.errors import launch_error
from tilejit.ir.effects import Effects, is_pointer
from tilejit.ir.nodes import Function, Module
from tilejit.launch import Launch
from tilejit.lowering import abi
from tilejit.lowering.target.machine import Machine
from tilejit.runtime.jit import cache, llvm
from tilejit.runtime.jit.callbacks import Host
from tilejit.runtime.jit.launcher import shared_pool
from tilejit.runtime.specialize import reporting
from tilejit.system.cpu import may_use_amx


class Variant(NamedTuple):
    library: llvm.Library
    needs: abi.Needs
    optimizations: list[str]


class Builds:
    def __init__(
        self, module: Module, function: Function, effects: Effects, source: Builds | None = None,
        rewrites: tuple[tuple[str, Hashable], ...] = (),
    ) -> None:  # fmt: skip
        """`rewrites`, each with its parameters, have made `function` from that of `source`."""
        self.module, self.function, self.effects = module, function, effects
        self.source, self.rewrites = source, rewrites
        self.pointers = [n for n, arg in enumerate(function.body.args) if is_pointer(arg)]

    def rewritten(self, function: Function, name: str, parameters: Hashable = None) -> Builds:
        rewrites = *self.rewrites, (name, parameters)
        return Builds(self.module, function, Effects(function), self.source or self, rewrites)

    def _lower(self, machine: Machine, *facts: Any) -> tuple[str, abi.Needs, list[str]]:
        """`facts` are the fields of the lowering's Options."""
        from tilejit.lowering.codegen.core.context import Options
        from tilejit.lowering.codegen.kernel import lower_kernel
        from tilejit.lowering.llvmir.builder import Unit

        unit = Unit(machine)
        needs = lower_kernel(unit, self.module, self.function, self.effects, Options(*facts))
        return str(unit), needs, [*(name for name, _ in self.rewrites), *sorted(unit.optimizations)]

    def listing(self, stage: str, machine: Machine | None = None) -> str:
        machine = machine or llvm.find_machine(settings.cpu())
        text, *_ = self._lower(machine, settings.check() != "off")
        if stage == "llvm":
            return text
        return (llvm.assembly if stage == "asm" else llvm.optimized_ir)(text, machine)

    def build(self, machine: Machine, *facts: Any) -> Variant:
        if machine.has_amx and self._multiplies_narrow_types() and not may_use_amx():
            machine = machine.without_amx()
        source = self.module.source, self.function.name, self.rewrites
        key = cache.key_for(*source, machine, *facts, llvm.version())
        if not settings.dump_dir() and (found := cache.fetch(key)):
            (needs, optimizations), code = found
        else:
            text, needs, optimizations = self._lower(machine, *facts)
            code = llvm.object_code(text, machine)
            cache.store(key, (needs, optimizations), code)
            if folder := settings.dump_dir():
                self._dump(folder, key, text, machine)
        return Variant(llvm.Library(code, [abi.ENTRY]), abi.Needs(*needs), optimizations)

    def _multiplies_narrow_types(self) -> bool:
        products = (op for op in self.function.body.walk() if op.name in ("mmaf", "mmai"))
        return any(op["lhs"].element.bytes < 4 for op in products)

    def _dump(self, folder: str, key: str, text: str, machine: Machine) -> None:
        from tilejit.ir.text.printer import print_module

        stem = os.path.join(
            folder, f"{re.sub(r'[^A-Za-z0-9_]', '_', self.function.name[:80])}-{key[:8]}"
        )
        listings = {
            "mlir": print_module(self.module, True),
            "ll": text,
            "s": llvm.assembly(text, machine),
        }
        try:
            os.makedirs(folder, exist_ok=True)
            for suffix, listing in listings.items():
                with open(f"{stem}.{suffix}", "w", encoding="utf-8") as file:
                    file.write(listing)
        except OSError as error:
            message = f"cannot write to TILEJIT_DUMP_DIR, {folder}: {error.strerror}"
            raise launch_error(ValueError, message) from None

    def builtin(
        self, variant: Variant, launch: Launch, threads: int, log2_factors: tuple[int, ...]
    ) -> Callable[..., None]:
        pool = shared_pool()
        needs, work = variant.needs, variant.needs.block_work + 1
        cuts, merges = -sum(min(n, 0) for n in log2_factors), sum(max(n, 0) for n in log2_factors)
        spans = []
        for number, buffer in enumerate(launch.buffers):
            (low, high), relative = buffer.span, number < len(self.pointers)
            spans += [self.pointers[number] if relative else -1, low - buffer.address * relative]
            spans += [high - low, buffer.writable]
        spans += [-1, 0, 0, 0] * (needs.most_threads(threads) if needs.has_allocas else 0)
        packs, pack_bytes = pool.packs() if needs.uses_pack_cache else (0, 0)
        plan = {
            "pool": pool.address,
            "entry": variant.library.addresses[abi.ENTRY],
            "packs": packs,
            "pack_bytes": pack_bytes,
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
            "blocks_to_share_awake": (abi.WORK_TO_SHARE_AWAKE << merges) // work,
            "cuts": cuts,
        }
        words = [*map(plan.__getitem__, abi.PLAN.fields), *spans]
        source = self.source or self
        host = Host(self.module, source.function, source.effects, launch, variant, cuts)
        reporting.report(variant.optimizations)
        run: Callable[..., None] = pool.builtin(struct.pack(f"{len(words)}q", *words), host)
        return run
