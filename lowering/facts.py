"""What a launch's arguments say about a kernel, before it runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tilejit.ir import types as t
from tilejit.ir.match import constant_of, tensor_behind
from tilejit.ir.nodes import Op, Value
from tilejit.launch import Buffer, Launch
from tilejit.lowering.analysis.axes import load_along_depth, load_behind
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.scalars import Scalars
from tilejit.lowering.remarks import Missed, require
from tilejit.lowering.specialization import Sizes, Specialization
from tilejit.lowering.target.machine import Machine
from tilejit.lowering.target.products import FEW_ROWS

Words = Sequence[int]  # a launch's grid, then its values
# From the words at some places, the wanted scalars in each block and trip: see Scalars.
Evaluate = Callable[[Scalars, Mapping[int, int], Sequence[int], bool], list[Any] | None]
_GATHERED_ROWS = 4  # at a time: a token or two, and then a row of padding


class LaunchFacts(NamedTuple):
    kernel: Analyzed
    launch: Launch
    machine: Machine
    threads: int
    evaluate: Evaluate
    checked: bool = True
    disabled: tuple[str, ...] = ()
    # Whether the facts must also hold in launches with another grid, other scalars and addresses,
    # and other sizes of the same classes.
    repeats: bool = False

    def after(self, kernel: Analyzed, words: Words | None = None) -> LaunchFacts:
        """For a rewritten kernel, which may have another grid."""
        x, y, z = words[:3] if words else self.launch.grid
        return self._replace(kernel=kernel, launch=self.launch._replace(grid=(x, y, z)))

    @property
    def words(self) -> Words:
        return *self.launch.grid, *self.launch.values

    @property
    def bytes(self) -> int:
        return sum(math.prod(buffer.shape) * buffer.itemsize for buffer in self.launch.buffers)

    @property
    def is_worth_rewriting(self) -> bool:
        return self.bytes >= self.machine.tuning.smallest_rewritten and all(self.launch.grid)

    @property
    def row_bytes(self) -> int:
        """Of the largest array."""
        largest = max(self.launch.buffers, key=lambda each: math.prod(each.shape), default=None)
        return math.prod(largest.shape[-1:]) * largest.itemsize if largest else 0

    @property
    def may_have_few_rows(self) -> bool:
        heights = [buffer.shape[-2] for buffer in self.launch.buffers if len(buffer.shape) > 1]
        return min(heights, default=0) <= FEW_ROWS

    @property
    def views_in_bounds(self) -> bool:
        """If so, no plain access to a view can fault."""
        return all(map(self.memory, self.kernel.tensors))

    def memory(self, tensor: Op | None) -> Buffer | None:
        """What a `make_tensor_view` describes, if that is known and inside its array."""
        if tensor is None:
            return None
        type, (base, *sizes) = tensor.result.type, self.kernel.tensors[tensor]
        given = [self._number(value) for value in sizes]
        if base not in self.kernel.pointers or None in given:
            return None
        assert isinstance(type, t.TensorView)
        buffer, numbers = self.launch.buffers[self.kernel.pointers[base]], iter(given)
        shape, strides = (
            tuple(next(numbers) or 0 if size is None else size for size in sizes)
            for sizes in (type.shape, type.strides)
        )
        size = type.element.bytes
        strides = tuple(n * size for n in strides)
        if min(shape, default=1) <= 0:
            return None
        if (shape, strides, size) == (buffer.shape, buffer.strides, buffer.itemsize):
            return buffer
        view = buffer._replace(shape=shape, strides=strides, itemsize=size)
        (low, high), (start, end) = view.span, buffer.span
        return view if start <= low and high <= end else None

    def pinned_words(self) -> set[int]:
        """The sizes that a repeat must keep: a view fits their array, but is not that array."""
        kernel, pinned = self.kernel, set[int]()
        for tensor, (base, *given) in kernel.tensors.items() if self.repeats else ():
            if not self.memory(tensor):
                continue
            buffer, first = self.launch.buffers[kernel.pointers[base]], kernel.parameters[base] + 1
            own, type = range(first, first + 2 * len(buffer.shape)), tensor.result.type
            assert isinstance(type, t.TensorView)
            values = iter(given)
            sizes = [next(values) if n is None else n for n in (*type.shape, *type.strides)]
            is_array = len(sizes) == len(own) and type.element.bytes == buffer.itemsize
            if buffer.is_resizable and not (is_array and all(map(self._follows, sizes, own))):
                pinned.update(3 + place for place in own)
            places = (kernel.parameters[each] for each in given if each in kernel.parameters)
            pinned.update(3 + place for place in places if place not in own)
        return pinned

    def _follows(self, size: Value | int, place: int) -> bool:
        """Whether it equals that parameter throughout a class of sizes."""
        if size is self.kernel.function.body.args[place]:
            return True
        return (
            (size if isinstance(size, int) else constant_of(size)) == self.launch.values[place] == 1
        )

    def _number(self, value: Value) -> int | None:
        number = constant_of(value)
        if (position := self.kernel.parameters.get(value)) is not None:
            number = t.to_signed(self.launch.values[position], value.element.bits)
        return abs(number) if number and value.element is t.I1 else number  # true counts as 1

    def length(self, access: Op, axis: int) -> int:
        """Of a tensor, along this axis of a tile; 0 if it is unknown, or may leave its array."""
        memory = self.memory(tensor_behind(access["view"]))
        return memory.shape[access["view"].view.dim_map[axis]] if memory else 0

    def may_hold_twice(self, tensor: Op | None) -> bool:
        """Whether two of its elements may share an address."""
        if not (memory := self.memory(tensor)):
            return True
        reach = memory.itemsize
        for stride, size in sorted(zip(map(abs, memory.strides), memory.shape, strict=True)):
            if size > 1 and stride < reach:
                return True
            reach += stride * (size - 1)
        return False

    def require_plain(self, tensors: dict[Op, bool]) -> None:
        """Each comes with whether it is written."""
        for op, is_written in tensors.items():
            if not (memory := self.memory(op)):
                raise Missed(op, "the view may leave its array")
            low, high = memory.span
            require(high - low < memory.itemsize << 31, op, "the view spans 2^31 elements or more")
            require(not (is_written and self.may_hold_twice(op)), op, "it holds an element twice")

    def overlap_test(self) -> Callable[[Words], bool]:
        """Tells from a launch's words whether an array that is written overlaps another."""
        kernel, arrays = self.kernel, []
        for pointer, buffer in zip(kernel.pointers, self.launch.buffers, strict=False):
            low, high = (end - buffer.address for end in buffer.span)
            place = 3 + kernel.parameters[pointer]
            rank = len(buffer.shape) * buffer.is_resizable
            axes = [(place + 1 + n, place + 1 + rank + n) for n in range(rank)]
            size, is_written = buffer.itemsize, pointer in kernel.effects.written
            arrays.append((place, low, size if axes else high, axes, size, is_written))

        def overlap(words: Words) -> bool:
            spans = []
            for place, low, high, axes, size, written in arrays:
                for length, stride in axes:
                    high += (words[length] - 1) * words[stride] * size
                spans.append((words[place] + low, words[place] + high, written))
            end_of_any = end_of_written = 0
            for low, high, written in sorted(spans):
                if low < (end_of_any if written else end_of_written):
                    return True
                end_of_any = high if high > end_of_any else end_of_any
                end_of_written = high if written and high > end_of_written else end_of_written
            return False

        return overlap

    def specialization(self, rewrites: tuple[tuple[str, Hashable], ...]) -> Specialization:
        """It leaves out what the kernel has no use for, so that more launches share a variant."""
        kernel, machine, values = self.kernel, self.machine, self.launch.values
        ones: tuple[int, ...] = ()
        if not self.repeats and 1 in values:
            ones = tuple(number for number in kernel.stride_parameters if values[number] == 1)
        sizes = Sizes(bool(kernel.products) and self.may_have_few_rows, may_outgrow_caches=False)
        if self.is_worth_rewriting:
            streams, l1 = self.bytes >= machine.streamed_bytes, machine.caches.l1
            bounds = (l1 // 8, l1) if kernel.for_loops and not kernel.products else ()
            sizes = sizes._replace(
                few_rows=self._few_rows(),
                may_outgrow_caches=streams,
                streams_long_rows=streams and 0 < machine.tuning.jammed_row_bytes <= self.row_bytes,
                rows_within=next((bound for bound in bounds if self.row_bytes <= bound), 0),
            )
        in_bounds = self.views_in_bounds
        return Specialization(
            machine, self.checked, self.disabled, rewrites, in_bounds, ones, sizes
        )

    def general_specialization(self) -> Specialization:
        """One that serves arrays of any size."""
        sizes = Sizes(bool(self.kernel.products), may_outgrow_caches=False)
        return self.specialization(())._replace(sizes=sizes)

    def _few_rows(self) -> int:
        """A power of two that covers the rows of each K loop with a transposed B; 0 if many."""
        heights = []
        for product, _ in self.kernel.accumulators.values():
            if weights := load_along_depth(product, "rhs"):
                load, axis = load_behind(product["lhs"], -2) or (None, None)
                if load:
                    heights.append(1 if axis is None else self.length(load, axis))
                else:
                    heights.append(self._gathered_rows(product["lhs"], weights))
        is_few = heights and all(0 < height <= FEW_ROWS for height in heights)
        return 1 << (max(heights) - 1).bit_length() if is_few else 0

    def _gathered_rows(self, lhs: Value, weights: Op) -> int:
        """A guess, where a gather deals an array's rows out among several matrices; or 0."""
        while lhs.op and lhs.op.name in ("ftof", "reshape"):
            lhs = lhs.op.inputs[0]
        matrices = self.memory(tensor_behind(weights["view"]))
        if not (matrices and lhs.op and lhs.op.name == "load_ptr_tko"):
            return 0
        origin, *others = self.kernel.effects.origins_of(lhs.op)
        if others or not isinstance(origin, Value) or origin not in self.kernel.pointers:
            return 0
        rows = (
            math.prod(self.launch.buffers[self.kernel.pointers[origin]].shape) // matrices.shape[-1]
        )
        return _GATHERED_ROWS if rows <= 2 * math.prod(matrices.shape[:-2]) else 0
