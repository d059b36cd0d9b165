"""The Python side of a native launch: printed text, progress, the time limit, and faults."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Sequence
from typing import Any

from tilejit import launch as reports
from tilejit.errors import KernelError, launch_error
from tilejit.ir.checks import pointee
from tilejit.ir.effects import Origin, writes
from tilejit.ir.nodes import Op
from tilejit.launch import Buffer, Grid, Launch
from tilejit.lowering import abi
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.facts import Words
from tilejit.runtime.arguments import parse_grid


def moved(kernel: Analyzed, launch: Launch, words: Words) -> Launch:
    """The repeat of a launch that has these words."""
    values, buffers = words[3:], list(launch.buffers)
    for pointer, number in kernel.pointers.items():
        old, place = buffers[number], kernel.parameters[pointer]
        buffers[number] = old._replace(address=values[place])
        if old.is_resizable:
            rank = len(old.shape)
            sizes = tuple(values[place + 1 : place + 1 + 2 * rank])
            strides = tuple(n * old.itemsize for n in sizes[rank:])
            buffers[number] = buffers[number]._replace(shape=sizes[:rank], strides=strides)
    return launch._replace(grid=parse_grid(words[:3]), values=values, buffers=buffers)


class Host:
    def __init__(self, source: Analyzed, launch: Launch, items: int, code: Any) -> None:
        """The launch's blocks run as so many work items."""
        self.source, self.function, self.effects = source, source.function, source.effects
        self.launch = launch._replace(
            buffers=[each._replace(owner=None) for each in launch.buffers]
        )
        self.items, self.started = items, time.monotonic()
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
        blocks, timeout = math.prod(self.launch.grid), self.launch.timeout
        if self.launch.progress:
            self.launch.progress(done * blocks // self.items, blocks)
        if timeout is not None and time.monotonic() - self.started > timeout:
            raise reports.timed_out(timeout)

    def fault(
        self, words: int, kind: int, serial: int, number: int, a: int, b: int, c: int
    ) -> KernelError:
        if kind == abi.OUT_OF_MEMORY:
            return KernelError(
                f"cannot allocate {a:,} bytes of scratch memory", self.function.location
            )
        given = (ctypes.c_uint64 * (3 + len(self.function.body.args))).from_address(words)
        (gx, gy, _), _, buffers, *_ = moved(self.source, self.launch, given[:])
        block = number % gx, number // gx % gy, number // gx // gy
        op = next(op for op in self.source.ops if op.serial == serial)
        if kind == abi.OUT_OF_BOUNDS:
            return self.bad_address(op, block, a, buffers)
        if kind == abi.OUTSIDE_VIEW:
            return reports.outside_view(op, block, c, a, b, self.sources(op, buffers))
        if kind == abi.MISALIGNED:
            return reports.misaligned(op, block, a)
        if kind == abi.BAD_PIECE:
            return reports.bad_piece(op, block, a, b)
        if kind == abi.BAD_STEP:
            return reports.bad_step(op, block, a)
        import numpy as np

        flags = np.frombuffer(ctypes.string_at(a, b), np.uint8).reshape(op["condition"].shape)
        return reports.failed_assertion(self.launch, op, block, np.argwhere(flags == 0).tolist())

    def sources(self, op: Op, buffers: Sequence[Buffer]) -> list[Buffer]:
        """The arguments and globals that a memory op's addresses may derive from."""
        names: list[Origin] = [*self.effects.pointer_parameters]
        names += (variable.name for variable in self.source.module.globals)
        origins = self.effects.origins_of(op)
        return [buffer for name, buffer in zip(names, buffers, strict=False) if name in origins]

    def bad_address(
        self, op: Op, block: Grid, address: int, buffers: Sequence[Buffer]
    ) -> KernelError:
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
