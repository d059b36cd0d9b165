"""Launches a kernel on bare addresses, as a driver does. An array is its whole allocation."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilejit import limits, settings
from tilejit.errors import KernelError
from tilejit.gpu import graphs, memory
from tilejit.ir.checks import pointee
from tilejit.ir.module import Module
from tilejit.launch import Buffer, Launch
from tilejit.runtime.arguments import parse_grid
from tilejit.runtime.kernel import Kernel

Extent = tuple[int, int]  # the bytes of an allocation before a pointer, and from it on


class Launcher:
    def __init__(self, module: Module, entry: str) -> None:
        self.kernel = kernel = Kernel(module, entry, None)
        self._places = [
            kernel.function.body.args.index(p) for p in kernel.effects.pointer_parameters
        ]
        self._makes_pointers = any(op.name == "int_to_ptr" for op in kernel.function.body.walk())
        self._repeats: dict[tuple[object, ...], Callable[..., None]] = {}

    def launch(self, *words: int) -> None:
        """The grid, and then the parameters."""
        try:
            graphs.submit(self._prepare(words))
        except KernelError as error:
            if not (error.location and error.location.line):
                error.notes.append(
                    f"in the kernel {self.kernel.function.name.removesuffix('_entry')};"
                    " cutile records its lines from 0.3.1 on"
                )
            raise

    def _prepare(self, words: tuple[int, ...]) -> Callable[[], None]:
        values = words[3:]
        extents, scalars = [_extent(values[place]) for place in self._places], list(values)
        for place in self._places:
            scalars[place] %= 16
        key = settings.fingerprint(), *extents, *scalars
        if not (run := self._repeats.get(key)):
            launch = self._bind(words, extents)
            if not (run := self.kernel.repeater(launch)):
                return functools.partial(self.kernel.run, launch)
            if len(self._repeats) >= limits.REPEATS_KEPT:
                del self._repeats[next(iter(self._repeats))]
            if not self._makes_pointers:
                self._repeats[key] = run
        return functools.partial(run, *words)

    def _bind(self, words: tuple[int, ...], extents: list[Extent]) -> Launch:
        kernel, values, buffers = self.kernel, words[3:], []
        pointers = zip(kernel.effects.pointer_parameters, self._places, extents, strict=True)
        for number, (pointer, place, (before, after)) in enumerate(pointers, 1):
            size, name = pointee(pointer).bytes, f"array argument {number}"
            name += "" if after else " (which was freed, or is not device memory)"
            shape = (after // size,)
            buffers.append(Buffer(name, values[place], shape, (size,), size, True, before=before))
        indirect = [
            Buffer(f"the allocation at {start:#x}", start, (length,), (1,), 1, True)
            for start, length in (memory.allocations() if self._makes_pointers else ())
        ]
        launch = kernel.make_launch(parse_grid(words[:3]), values, buffers, indirect)
        return self._with_shapes(launch)

    def _with_shapes(self, launch: Launch) -> Launch:
        """An allocation that a view covers takes its shape, which the passes go by."""
        facts, buffers = self.kernel.variants.facts(launch), list(launch.buffers)
        for tensor, (base, *_) in facts.kernel.tensors.items():
            if (view := facts.memory(tensor)) and view.itemsize == pointee(base).bytes:
                number = facts.kernel.pointers[base]
                buffers[number] = view if view.span == buffers[number].span else buffers[number]
        return launch._replace(buffers=buffers)


def _extent(address: int) -> Extent:
    start, length = memory.find(address) or (address, 0)
    return address - start, start + length - address
