"""What a launch's arguments say about a kernel's tensor views, before it runs."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Op, Value
from tilejit.launch import Buffer, Launch
from tilejit.lowering.analysis.independence import constant_of, tensor_behind, without_assumptions


class Tensors:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._parameters = function.body.args
        self._pointers = {value: n for n, value in enumerate(effects.pointer_parameters)}
        views = (op for op in function.body.walk() if op.name == "make_tensor_view")
        self._inputs = {op: list(map(without_assumptions, op.inputs)) for op in views}
        self._numbers = {value: number for number, value in enumerate(self._parameters)}

    def lie_inside(self, launch: Launch, repeats: bool = False) -> bool:
        """If so, no access to a view can fault; with `repeats`, in no repeat of the launch."""
        return all(self._lasting_memory(op, launch, repeats) for op in self._inputs)

    def inside_its_array(self, op: Op, launch: Launch) -> Buffer | None:
        """The memory that a `make_tensor_view` describes, if that is known and in bounds."""
        type, (base, *sizes) = op.result.type, self._inputs[op]
        given = [self._number(value, launch) for value in sizes]
        if base not in self._pointers or None in given:
            return None
        assert isinstance(type, t.TensorView)
        buffer, numbers = launch.buffers[self._pointers[base]], iter(given)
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

    def length(self, access: Op, axis: int, launch: Launch, repeats: bool = False) -> int:
        """Of a tensor, along this axis of a tile; 0 if it is unknown, or may leave its array."""
        memory = self._memory(access, launch, repeats)
        return memory.shape[access["view"].view.dim_map[axis]] if memory else 0

    def may_repeat(self, access: Op, launch: Launch) -> bool:
        """Whether its tensor may hold an element twice."""
        memory = self._memory(access, launch, repeats=False)
        return not memory or _may_overlap_itself(memory)

    def _memory(self, access: Op, launch: Launch, repeats: bool) -> Buffer | None:
        tensor = tensor_behind(access["view"])
        return self._lasting_memory(tensor, launch, repeats) if tensor else None

    def _lasting_memory(self, tensor: Op, launch: Launch, repeats: bool) -> Buffer | None:
        memory = self.inside_its_array(tensor, launch)
        return memory if memory and (not repeats or self._is_own(tensor, launch)) else None

    def are_plain(self, views: dict[Op, bool], launch: Launch, repeats: bool) -> bool:
        """Whether each is in bounds, spans under 2^31 elements and, if written, has none twice."""
        for op, is_written in views.items():
            memory = self._lasting_memory(op, launch, repeats)
            if not memory or memory.span[1] - memory.span[0] >= memory.itemsize << 31:
                return False
            if is_written and _may_overlap_itself(memory):
                return False
        return True

    def _is_own(self, op: Op, launch: Launch) -> bool:
        """Only an array's own shape and strides, which follow its pointer, stay in a repeat."""
        base, *sizes = self._inputs[op]
        first = self._numbers[base] + 1
        rank = len(launch.buffers[self._pointers[base]].shape)
        own = self._parameters[first : first + 2 * rank]
        return all(value in own or constant_of(value) is not None for value in sizes)

    def _number(self, value: Value, launch: Launch) -> int | None:
        number: int | None
        if value in self._numbers:
            number = t.to_signed(launch.values[self._numbers[value]], value.element.bits)
        else:
            number = constant_of(value)
        return abs(number) if number and value.element is t.I1 else number  # true counts as 1


def _may_overlap_itself(memory: Buffer) -> bool:
    reach = memory.itemsize
    for stride, size in sorted(zip(map(abs, memory.strides), memory.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
