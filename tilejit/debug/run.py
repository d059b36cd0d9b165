"""Runs a launch on the interpreter, with the deep checks, a trace or a debugger as wanted."""

from __future__ import annotations

import numpy as np

from tilejit import settings
from tilejit.debug.stepping import frames
from tilejit.errors import KernelError
from tilejit.interp.interpreter import Interpreter
from tilejit.system.libc import default_float_state


def run(interpreter: Interpreter) -> None:
    is_seen = not interpreter.launch.is_dry_run
    if is_seen and frames.is_traced():
        interpreter.stepper = frames.Stepper(interpreter)
    try:
        with default_float_state(), np.errstate(all="ignore"):
            if is_seen and (traces := settings.traces):
                traces[-1].run(interpreter)
            else:
                interpreter.run()
    except MemoryError:
        place = interpreter.function.location
        raise KernelError("the interpreter ran out of memory", place) from None
