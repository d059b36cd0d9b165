"""A module's code at each stage, as `tilejit dump` shows it."""

from __future__ import annotations

from tilejit.ir.module import Module
from tilejit.ir.reader import find_entry


def listing(module: Module, stage: str, cpu: str | None, entry: str | None) -> str:
    """Tile IR text covers every entry unless one is named; the later stages cover one."""
    if stage == "tile":
        return module.text(True, None if entry is None else [find_entry(module, entry)])

    from tilejit import settings
    from tilejit.harness.defaults import read_defaults
    from tilejit.runtime.jit import llvm
    from tilejit.runtime.kernel import compile

    if entry is None and len(module.entries) > 1:
        entry = read_defaults(module, None).entry
    return compile(module, entry).variants.listing(stage, llvm.find_machine(cpu or settings.cpu()))
