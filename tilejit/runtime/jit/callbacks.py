"""The Python side of a native launch: printed text, progress, the time limit, and faults."""

from __future__ import annotations

import ctypes
import math
import time
from typing import Any

from tilejit import launch as reports
from tilejit.errors import KernelError, launch_error
from tilejit.ir.checks import pointee
from tilejit.ir.effects import Effects, Origin, writes
from tilejit.ir.nodes import Function, Module, Op
from tilejit.launch import Buffer, Grid, Launch
from tilejit.lowering import abi
from tilejit.runtime.arguments import parse_grid


class Host:
    def __init__(
        self,
        module: Module,
        function: Function,
        effects: Effects,
        launch: Launch,
        code: Any,
        cuts: int,
    ) -> None:
        """`function` is the one that the user wrote, however it was rewritten for `code`."""
        self.module, self.function, self.effects = module, function, effects
        self.buffers = [buffer._replace(owner=None) for buffer in launch.buffers]
        self.timeout, self.progress, self.total = (
            launch.timeout,
            launch.progress,
            math.prod(launch.grid),
        )
        self.cuts = cuts  # each block counts as 2^cuts
        self.started = time.monotonic()
        self.code = code  # must live as long as the builtin that calls it

    def __call__(self, event: int, *words: int) -> None:
        if event == abi.TICK:
            self.tick(*words)
        elif event == abi.FAULTED:
            raise self.fault(*words)
        else:
            parse_grid(words)
            raise launch_error(TypeError, "the launch has the wrong number of values")

    def tick(self, done: int, text: int, length: int) -> None:
        if length:
            reports.write_output(ctypes.string_at(text, length).decode(errors="replace"))
        if self.progress:
            self.progress(done >> self.cuts, self.total)
        if self.timeout is not None and time.monotonic() - self.started > self.timeout:
            raise reports.timed_out(self.timeout)

    def fault(
        self, words: int, kind: int, serial: int, number: int, a: int, b: int, c: int
    ) -> KernelError:
        if kind == abi.OUT_OF_MEMORY:
            return KernelError(
                f"cannot allocate {a:,} bytes of scratch memory", self.function.location
            )
        gx, gy, _, *values = (ctypes.c_uint64 * (3 + len(self.function.body.args))).from_address(
            words
        )
        block = number % gx, number // gx % gy, number // gx // gy
        op = next(op for op in self.function.body.walk() if op.serial == serial)
        if kind == abi.OUT_OF_BOUNDS:
            return self.bad_address(op, block, a, values)
        if kind == abi.OUTSIDE_VIEW:
            return reports.outside_view(op, block, c, a, b, self.sources(op, self.buffers))
        if kind == abi.MISALIGNED:
            return reports.misaligned(op, block, a)
        if kind == abi.BAD_PIECE:
            return reports.bad_piece(op, block, a, b)
        if kind == abi.BAD_STEP:
            return reports.bad_step(op, block, a)
        import numpy as np

        flags = np.frombuffer(ctypes.string_at(a, b), np.uint8).reshape(op["condition"].shape)
        return reports.failed_assertion(
            op, block, list(map(tuple, np.argwhere(flags == 0).tolist()))
        )

    def sources(self, op: Op, buffers: list[Buffer]) -> list[Buffer]:
        """The arguments and globals that a memory op's addresses may derive from."""
        names: list[Origin] = [*self.effects.pointer_parameters]
        names += (variable.name for variable in self.module.globals)
        origins = self.effects.origins_of(op)
        return [buffer for name, buffer in zip(names, buffers, strict=False) if name in origins]

    def bad_address(self, op: Op, block: Grid, address: int, values: list[int]) -> KernelError:
        by_parameter = dict(zip(self.function.body.args, values, strict=True))
        parameters, buffers = self.effects.pointer_parameters, list(self.buffers)
        for number, parameter in enumerate(parameters):  # a repeated launch has moved them
            buffers[number] = buffers[number]._replace(address=by_parameter[parameter])
        origins, named = self.effects.origins_of(op), self.sources(op, buffers)
        for buffer in buffers if None in origins else named:
            if writes(op) and not buffer.writable and address in range(*buffer.span):
                return reports.read_only(op, block, buffer)
        allocas = [origin for origin in origins if isinstance(origin, Op)]
        if len(origins) == len(allocas) == 1:  # the kernel reports these as offsets
            size, name = (
                pointee(allocas[0].result).bytes,
                f"the alloca on line {allocas[0].location.line}",
            )
            named = [Buffer(name, 0, (allocas[0].attrs["num_elem"],), (size,), size, True)]
        nearest = min(named, key=lambda buffer: abs(address - buffer.address), default=None)
        return reports.out_of_bounds(op, block, address, None if None in origins else nearest)
