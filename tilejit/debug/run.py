"""Runs a launch on the interpreter, with the deep checks or a trace if they are wanted."""

from __future__ import annotations

import numpy as np

from tilejit import settings
from tilejit.debug.checks import CheckedInterpreter
from tilejit.errors import KernelError
from tilejit.interp.interpreter import Interpreter
from tilejit.ir.effects import Effects
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.launch import Launch
from tilejit.system.libc import default_float_state


def interpret(
    module: Module, function: Function, effects: Effects, launch: Launch, deep: bool
) -> None:
    """`deep` adds the checks for undefined behaviour."""
    try:
        with default_float_state(), np.errstate(all="ignore"):
            kind = CheckedInterpreter if deep else Interpreter
            interpreter = kind(module, function, effects, launch)
            if traces := settings.traces:
                traces[-1].run(interpreter)
            else:
                interpreter.run()
    except MemoryError:
        raise KernelError("the interpreter ran out of memory", function.location) from None
