"""What a launch hands to an engine, and the errors with which either engine answers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilejit.errors import KernelError, counted
from tilejit.ir.effects import writes
from tilejit.ir.nodes import Op

Grid = tuple[int, int, int]
Progress = Callable[[int, int], None]  # blocks done, and blocks in all
_ELEMENTS_SHOWN = 8


class Buffer(NamedTuple):
    """Memory that a kernel may touch: an argument, an array in a list, or a global."""

    name: str  # as messages say it, such as "argument 'x'"
    address: int  # of its first element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    writable: bool
    owner: Any = None  # keeps the memory alive
    # A repeat may give it other sizes of the same class. Its shape, and then its strides in
    # elements, follow its pointer among the values.
    is_resizable: bool = False
    before: int = 0  # bytes below its elements that its pointer may reach, as in Triton

    @property
    def span(self) -> tuple[int, int]:
        """Its lowest address, and the one past its highest."""
        if 0 in self.shape:
            return self.address, self.address
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(n for n in reach if n < 0), sum(n for n in reach if n > 0)
        return self.address + low - self.before, self.address + high + self.itemsize


class Launch(NamedTuple):
    grid: Grid
    values: Sequence[int]  # for each parameter, its address or its bits, unsigned
    # One for each pointer parameter, in order; then one for each global of the module; then any
    # that only pointers stored in memory lead to.
    buffers: Sequence[Buffer]
    timeout: float | None = None
    progress: Progress | None = None
    is_dry_run: bool = False  # for the checks: it prints nothing, and runs on one thread
    arguments: Mapping[str, Any] = {}  # as the program gave them, for a debugger


def write_output(text: str) -> None:
    """Kernel output goes through sys.stdout, where pytest and notebooks look for it."""
    if sys.stdout is not None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        sys.stdout.write(text.encode(encoding, "replace").decode(encoding))
        sys.stdout.flush()


def verb(op: Op) -> str:
    return "updates" if "atomic" in op.name else "writes" if writes(op) else "reads"


def out_of_bounds(op: Op, block: Grid, address: int, buffer: Buffer | None) -> KernelError:
    """`buffer` is the one that the pointer derives from, if that is known."""
    start = f"out of bounds: block {block} {verb(op)}"
    if buffer is None:
        place = f"address {address % (1 << 64):#x}, which is in none of the launch's arrays"
        return KernelError(f"{start} {place}", op.location)
    offset = (address - buffer.address + (1 << 63)) % (1 << 64) - (1 << 63)
    low, high = ((end - buffer.address) // buffer.itemsize for end in buffer.span)
    valid = f"valid elements are {low} to {high - 1}" if high > low else "it is empty"
    message = f"{start} element {offset // buffer.itemsize} of {buffer.name}; {valid}"
    notes = []
    if len(buffer.shape) > 1:
        notes.append(f"elements are counted through memory; the array's shape is {buffer.shape}")
    return KernelError(message, op.location, notes)


def outside_view(
    op: Op, block: Grid, axis: int, index: int, length: int, buffers: Sequence[Buffer]
) -> KernelError:
    """For an access marked `inbounds`. `buffers` are those that its view may derive from."""
    view = op["view"].view
    start, name = index * view.steps[axis], buffers[0].name if len(buffers) == 1 else "its view"
    first_outside = start if start < 0 else max(start, length)
    message = (
        f"out of bounds: block {block} {verb(op)} index {first_outside}"
        f" along axis {view.dim_map[axis]} of {name}, whose length there is {length}"
    )
    note = "with check_bounds=False, or `inbounds` in Tile IR, a GPU does not stop at the edge"
    return KernelError(message, op.location, [note])


def read_only(op: Op, block: Grid, buffer: Buffer) -> KernelError:
    return KernelError(f"block {block} {verb(op)} {buffer.name}, which is read-only", op.location)


def misaligned(op: Op, block: Grid, address: int) -> KernelError:
    message = f"block {block} {verb(op)} address {address:#x}, which is not aligned for an atomic"
    return KernelError(message, op.location)


def bad_piece(op: Op, block: Grid, axis: int, index: int) -> KernelError:
    """For `extract` and `insert`."""
    part, whole = (op.result, op["source"]) if op.name == "extract" else (op["source"], op.result)
    last = whole.shape[axis] // part.shape[axis] - 1
    message = (
        f"out of bounds: block {block} asks '{op.name}' for piece {index} along axis {axis}; "
        f"valid pieces are 0 to {last}"
    )
    return KernelError(message, op.location, ["the indices count pieces, not elements"])


def bad_step(op: Op, block: Grid, step: int) -> KernelError:
    message = f"block {block} runs a 'for' with step {step}; the step must be positive"
    return KernelError(message, op.location)


def failed_assertion(
    launch: Launch, op: Op, block: Grid, indices: Sequence[Sequence[int]]
) -> KernelError:
    """Prints a line for each of the first false elements, and returns the error."""
    text, shown = op.attrs["message"] or "assertion failed", indices[:_ELEMENTS_SHOWN]
    lines = [f"block {block}, element {list(index)}: {text}\n" for index in shown]
    if rest := len(indices) - len(shown):
        lines.append(f"block {block}: and {counted(rest, 'more element')}\n")
    if not launch.is_dry_run:
        write_output("".join(lines))
    where = f", element {list(indices[0])}" if indices[0] else ""
    more = f" and {len(indices) - 1} more" if len(indices) > 1 else ""
    said = f": {op.attrs['message']}" if op.attrs["message"] else ""
    return KernelError(f"assertion failed in block {block}{where}{more}{said}", op.location)


def timed_out(seconds: float) -> KernelError:
    return KernelError(f"the kernel was stopped after {seconds:g} seconds")
