"""Launches one specialisation of a Triton kernel."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilejit import limits, settings
from tilejit.errors import LaunchError, launch_error
from tilejit.gpu import graphs, profiling, strictness
from tilejit.ir import types as t
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.transform.tokens import in_program_order
from tilejit.launch import Buffer, Launch
from tilejit.runtime.arguments import parse_grid, scalar_bits
from tilejit.runtime.kernel import Kernel
from tilejit.runtime.size_classes import layout_of
from tilejit.triton.arguments import (
    Argument,
    as_rows,
    buffer_of,
    flattened,
    pointed_to,
    tensor_of,
    with_reach,
)
from tilejit.triton.translate.entry import Source, translate

_NARROW = 1 << 31


def _kernel_of(function: Function, has_tokens: bool) -> Kernel:
    function = in_program_order(function) if has_tokens else function
    module = Module(function.name, function.location.file)
    module.functions.append(function)
    module.source = module.text(locations=True)
    return Kernel(module, None, None, is_in_order=not has_tokens)


def _bits(value: Any, element: t.Scalar, name: str) -> int:
    if element is t.F32:
        return ctypes.c_uint32.from_buffer(ctypes.c_float(value)).value
    return (
        scalar_bits(value, element, name) if element.is_float else int(value) % (1 << element.bits)
    )


class Launcher:
    def __init__(self, source: Source, signature: Mapping[str, Any]) -> None:
        self._source, self._signature = source, signature
        self.function = translate(source, {}, {})  # so that what cannot run is refused at once
        self._elements = [value.element for value in self.function.body.args]
        self._is_parameter = [kind != "constexpr" for kind in signature.values()]
        self._is_flat = not any(
            isinstance(kind, tuple) or kind.startswith("tensordesc") for kind in signature.values()
        )
        self._kernels: dict[Any, Kernel] = {}
        self._repeats = OrderedDict[Any, tuple[Callable[..., None], list[Any]]]()
        self._makes_pointers = any(op.name == "int_to_ptr" for op in self.function.body.walk())

    def listing(self) -> str:
        return str(_kernel_of(self.function, has_tokens=True).module)

    def _flatten(self, given: Sequence[Any]) -> list[Argument]:
        triples = zip(self._signature, self._signature.values(), given, strict=True)
        return [each for triple in triples for each in flattened(*triple)]

    def _buffer(self, argument: Argument, element: t.Pointer) -> Buffer:
        name, value = f"argument '{argument.name}'", tensor_of(argument.value)
        if strictness.is_strict() and getattr(value, "is_cpu", False) and not value.is_pinned():
            raise strictness.refusal(
                ValueError, f"{name} cannot be accessed from Triton (cpu tensor?)"
            )
        if not (buffer := buffer_of(name, 0 if value is None else value, element.pointee.bytes)):
            raise launch_error(TypeError, f"{name} is {type(value).__name__}, expected a tensor")
        return buffer

    def bind(
        self, grid: Any, given: Sequence[Any], has_tokens: bool = False
    ) -> tuple[Kernel, Launch]:
        """With tokens, it is for a comparison, which copies no more than each tensor itself."""
        pairs = list(zip(self._flatten(given), self._elements, strict=True))
        buffers = [self._buffer(each, type) for each, type in pairs if isinstance(type, t.Pointer)]
        buffers = buffers if has_tokens else with_reach(buffers)
        values, ranks, arrays = [], {}, iter(buffers)
        for number, ((name, value, _), element) in enumerate(pairs):
            if isinstance(element, t.Pointer):
                buffer = next(arrays)
                ranks[number] = len(buffer.shape)
                values += [
                    buffer.address,
                    *buffer.shape,
                    *(n // buffer.itemsize for n in buffer.strides),
                ]
            else:
                values.append(_bits(value, element, f"argument '{name}'"))
        fixed = {number: int(each.value) for number, (each, _) in enumerate(pairs) if each.is_fixed}
        sizes = (n for each in buffers for n in (*each.shape, *each.strides))
        index = t.I32 if all(0 <= n < _NARROW for n in sizes) else t.I64
        if (key := (*ranks.values(), *fixed.values(), index, has_tokens)) not in self._kernels:
            function = translate(self._source, ranks, fixed, index)
            self._kernels[key] = _kernel_of(function, has_tokens)
        numbers = [each.value for each, element in pairs if element is t.I64]
        indirect = pointed_to(buffers, numbers) if self._makes_pointers else []
        return self._kernels[key], self._kernels[key].make_launch(
            parse_grid(grid), values, buffers, indirect
        )

    def _summary(self, given: Sequence[Any]) -> tuple[Any, list[int], list[bool]] | None:
        """What a repeat must share; its values, less views' sizes; and which tensors are views.

        A tensor that is its whole storage may change size. For a view, `bind` finds the reach.
        """
        key: list[Any] = [settings.fingerprint()]
        values, views, storages, torch = [], [], dict[int, int](), sys.modules.get("torch")
        flat = (
            zip(itertools.compress(given, self._is_parameter), itertools.repeat(False))
            if self._is_flat
            else [each[1:] for each in self._flatten(given)]
        )
        for (value, is_fixed), element in zip(flat, self._elements, strict=True):
            if isinstance(element, t.Scalar):
                values.append(_bits(value, element, "an argument"))
                key += [value] * is_fixed
                continue
            if not torch or type(value) not in (torch.Tensor, torch.nn.Parameter) or value.is_neg():
                return None
            shape, strides, size = value.shape, value.stride(), value.element_size()
            layout, storage = layout_of(*as_rows(shape, strides), size, 1), value.untyped_storage()
            address, start, length = value.data_ptr(), storage.data_ptr(), storage.nbytes()
            key += value.is_cpu, address % size, storages.setdefault(start, len(storages))
            if address == start and 0 < layout.reach == length < _NARROW and layout.is_resizable:
                key += layout.size_class, max(layout.words, default=0) * size < _NARROW
                values += address, *layout.words
                views.append(False)
            else:
                key += shape, strides, address - start, length
                values.append(address)
                views.append(True)
        return tuple(key), values, views

    def _prepare(self, grid: tuple[int, int, int], given: Sequence[Any]) -> Callable[[], None]:
        summary = None if self._makes_pointers or graphs.capturing else self._summary(given)
        if summary and (known := self._repeats.get(summary[0])):
            (repeat, sizes), values = known, summary[1]
            for place, words in sizes:
                values[place:place] = words
            return lambda: repeat(*grid, *values)
        try:
            kernel, launch = self.bind(grid, given)
        except LaunchError as error:
            error.location = error.location or self.function.location
            raise
        if not (run := kernel.repeater(launch)):
            return lambda: kernel.run(
                launch._replace(arguments=dict(zip(self._signature, given, strict=True)))
            )
        if summary:
            args = enumerate(kernel.function.body.args, 1)
            places = [place for place, arg in args if isinstance(arg.element, t.Pointer)]
            arrays = zip(places, launch.buffers, summary[2], strict=False)
            self._repeats[summary[0]] = (
                run,
                [
                    (place, launch.values[place : place + 2 * len(buffer.shape)])
                    for place, buffer, is_view in arrays
                    if is_view
                ],
            )
            if len(self._repeats) > limits.REPEATS_KEPT:
                self._repeats.popitem(last=False)
        return lambda: run(*launch.grid, *launch.values)

    def __call__(
        self, x: int, y: int, z: int, stream: Any, function: Any, packed: Any, metadata: Any,
        on_entry: Any, on_exit: Any, *given: Any,
    ) -> None:  # fmt: skip
        """Triton's interface."""
        grid = int(x), int(y), int(z)
        if on_entry:
            on_entry(metadata)
        if min(grid) > 0:
            if strictness.is_strict():
                strictness.check_sizes(grid, RuntimeError)
            work = self._prepare(grid, given)
            with (profiling.record or contextlib.nullcontext)(profiling.PREFIX + self._source.name):
                graphs.submit(work)
        if on_exit:
            on_exit(metadata)
