"""The reference interpreter: Tile IR's meaning, written in NumPy.

A tile is an array of unsigned bit patterns, whatever its element type. `numbers` reads and rounds
those bits; `integers`, `floats` and `tiles` give the ops that have no effect; `memory` and `views`
give the ones that have; `machine` runs the blocks, one after another.
"""

from __future__ import annotations

from tilejit.interp.fenv import default_float_state
from tilejit.interp.machine import Machine
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Module
from tilejit.launch import Launch


def interpret(
    module: Module, function: Function, effects: Effects, launch: Launch, deep: bool = False
) -> None:
    """Run a launch."""
    with default_float_state():
        Machine(module, function, effects, launch).run()
