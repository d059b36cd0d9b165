"""Records which elements each block touches, as rectangles, for the trace page to draw."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilejit.debug import layout
from tilejit.errors import Location
from tilejit.interp.faults import source_lines
from tilejit.interp.interpreter import Interpreter
from tilejit.interp.numbers import Array
from tilejit.interp.views import Lanes
from tilejit.ir.nodes import Op
from tilejit.launch import Buffer, Grid
from tilejit.launch import verb as verb

RECTANGLES_IN_ACCESS = 256  # a more scattered access is drawn in coarser cells
RECTANGLES_IN_TRACE = 200_000  # past this, a block's accesses from one line share one outline
LAUNCHES = 100  # past this, only launches that fail are kept
_LONGEST_ROW = 64  # a longer array of one axis is folded into rows

Rectangle = list[int]  # top, left, bottom, right; the last two are outside it


def plane(buffer: Buffer) -> tuple[int, int]:
    """The rows and columns in which an array is drawn. Its elements fill them in order."""
    count = math.prod(buffer.shape)
    longer = [size for size in buffer.shape if size > 1]
    if len(longer) > 1:
        columns = longer[-1]
    else:
        columns = min(count, max(_LONGEST_ROW, 1 << (count.bit_length() + 1) // 2))
    return (-(-count // columns), columns) if count else (0, 0)


def _runs(values: Array, breaks: Array) -> tuple[Array, Array]:
    """The first of each run, and the one past its last. `breaks` is between neighbours."""
    edges = np.concatenate([[True], breaks, [True]])
    return values[edges[:-1]], values[edges[1:]] + 1


def _cover(row: Array, column: Array, columns: int) -> Array:
    """Rectangles that hold exactly these cells: runs within a row, then equal runs stacked."""
    cells = np.sort(row * (columns + 1) + column)  # the spare column ends each row's runs
    starts, stops = _runs(cells, np.diff(cells) > 1)
    top, left = np.divmod(starts, columns + 1)
    spans = np.stack([top, left, top, left + stops - starts - 1], axis=1)
    spans = spans[np.lexsort((top, spans[:, 3], left))]
    first, last = _runs(spans, (np.diff(spans, axis=0) != (1, 0, 1, 0)).any(axis=1))
    return np.hstack([first[:, :2], last[:, 2:]])


def rectangles(buffer: Buffer, address: Array) -> tuple[list[Rectangle], bool]:
    """Also says whether they are exact."""
    if not len(address):
        return [], True
    rows, columns = plane(buffer)
    flat = np.zeros(len(address), np.int64)
    for size, index in zip(buffer.shape, layout.coordinates(buffer, address), strict=True):
        flat = flat * size + index
    (row, column), scale = np.divmod(flat, columns), 1
    while len(found := _cover(row // scale, column // scale, columns)) > RECTANGLES_IN_ACCESS:
        scale *= 2
    return np.minimum(found * scale, (rows, columns) * 2).tolist(), scale == 1


def _outline(boxes: list[Rectangle]) -> Rectangle:
    top, left, bottom, right = zip(*boxes, strict=True)
    return [min(top), min(left), max(bottom), max(right)]


def _add(boxes: list[Rectangle], new: Rectangle) -> None:
    """A loop's tiles usually continue or repeat the last one, and together make one rectangle."""
    if boxes:
        old = boxes[-1]
        for axis, other in ((0, 1), (1, 0)):
            touches = new[axis] <= old[axis + 2] and old[axis] <= new[axis + 2]
            if touches and old[other::2] == new[other::2]:
                boxes[-1] = _outline([old, new])
                return
    boxes.append(new)


class _Recording:
    def __init__(self, interpreter: Interpreter, room: int) -> None:
        self.interpreter, self.room = interpreter, room
        self.lines: dict[tuple[tuple[str, int], ...], tuple[int, dict[str, Any]]] = {}
        self.touched: dict[tuple[Grid, int, int, str], list[Rectangle]] = {}
        self.coarse: set[int] = set()  # the buffers that are drawn roughly
        self.cut_at: Grid | None = None

    def line(self, location: Location) -> int:
        places = source_lines(location)
        key = tuple((place.file, place.line) for place in places)
        if key not in self.lines:
            names = [f"{file}:{line}" if line else file for file, line in key]
            text = "".join((places[0].quote() or location.quote())[:1]).strip()
            self.lines[key] = len(self.lines), {"places": names, "text": text}
        return self.lines[key][0]

    def access(self, op: Op, lanes: Lanes, owner: Array) -> None:
        memory, block = self.interpreter.memory, self.interpreter.block
        if self.room < -RECTANGLES_IN_TRACE:
            self.cut_at = self.cut_at or block
            return
        for part in memory.split(lanes, owner):
            buffer = memory.buffers[part.buffer]
            items = np.arange(0, lanes.element.bytes, buffer.itemsize, dtype=np.uint64)
            found, exact = rectangles(buffer, (lanes.address[part.chosen, None] + items).ravel())
            boxes = self.touched.setdefault(
                (block, self.line(op.location), part.buffer, verb(op)), []
            )
            self.room += len(boxes)
            for box in found:
                _add(boxes, box)
            if self.room < len(boxes) > 1:
                boxes[:], exact = [_outline(boxes)], False
            self.room -= len(boxes)
            if not exact:
                self.coarse.add(part.buffer)

    def number(self, block: Grid) -> int:
        (x, y, z), (nx, ny, _) = block, self.interpreter.launch.grid
        return (z * ny + y) * nx + x

    def summary(self) -> dict[str, Any]:
        """Plain data, which keeps no array alive."""
        interpreter, buffers = self.interpreter, self.interpreter.memory.buffers
        faults = [
            {
                "text": str(fault.error),
                "block": self.number(fault.block),
                "line": self.line(fault.error.location) if fault.error.location else None,
                "marks": [[n, rectangles(buffers[n], at)[0]] for n, at in fault.addresses.items()],
            }
            for fault in interpreter.faults
        ]
        return {
            "kernel": interpreter.function.name,
            "grid": interpreter.launch.grid,
            "arrays": [
                {"name": b.name, "shape": b.shape, "plane": plane(b), "coarse": n in self.coarse}
                for n, b in enumerate(buffers)
            ],
            "lines": [line for _, line in self.lines.values()],
            "accesses": [
                [self.number(block), line, buffer, kind, boxes]
                for (block, line, buffer, kind), boxes in self.touched.items()
            ],
            "faults": faults,
            "cutAt": self.cut_at,
        }


class Trace:
    """The launches of one trace."""

    def __init__(self) -> None:
        self.launches: list[dict[str, Any]] = []
        self.left_out = 0
        self.room = RECTANGLES_IN_TRACE

    def run(self, interpreter: Interpreter) -> None:
        full = len(self.launches) >= LAUNCHES
        recording = _Recording(interpreter, self.room)
        interpreter.watcher = recording.access
        try:
            interpreter.run()
        finally:
            interpreter.watcher = None
            if full and not (interpreter.faults and len(self.launches) < 2 * LAUNCHES):
                self.left_out += 1
            else:
                self.room = recording.room
                self.launches.append(recording.summary())
