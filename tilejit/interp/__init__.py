"""The reference interpreter: Tile IR's meaning, written in NumPy.

A tile is an array of unsigned bit patterns, whatever its element type. `numbers` reads and rounds
those bits; `integers`, `floats`, `tiles` and `reductions` give the ops that have no effect;
`views`, `memory` and `atomics` give the ones that have; `interpreter` runs the blocks, one at a
time. `checked` builds TILEJIT_CHECK=all on top, and `recording` the trace.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilejit.errors import KernelError
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Module
from tilejit.launch import Launch

if TYPE_CHECKING:
    from tilejit.debug.recording import Trace


def interpret(
    module: Module,
    function: Function,
    effects: Effects,
    launch: Launch,
    deep: bool = False,
    trace: Trace | None = None,
) -> None:
    """Run a launch. `deep` adds the checks for undefined behaviour."""
    # Late, because the JIT needs only `integers` of this package.
    from tilejit.debug.checks import CheckedInterpreter
    from tilejit.interp.interpreter import Interpreter
    from tilejit.system.fenv import default_float_state

    try:
        with default_float_state():
            interpreter = (CheckedInterpreter if deep else Interpreter)(
                module, function, effects, launch
            )
            if trace:
                trace.run(interpreter)
            else:
                interpreter.run()
    except MemoryError:
        raise KernelError("the interpreter ran out of memory", function.location) from None
