"""The container of Tile IR bytecode: its sections, and the tables that ops refer into."""

from __future__ import annotations

import struct
from typing import Any, NoReturn

from tilejit import limits
from tilejit.errors import Location, ParseError, UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.constraints import type_problem
from tilejit.ir.literals.dense import as_stored, unpack_dense
from tilejit.ir.nodes import Bounded, Dense, DivBy, SameElements, called_from

MAGIC = b"\x7fTileIR\0"
NEWEST_MINOR = 5
STRINGS, FUNCTIONS, DEBUG, CONSTANTS, TYPES, GLOBALS, PRODUCER = range(1, 8)
_SCALARS = {scalar.tag: scalar for scalar in t.SCALARS.values()}
_VIEW_TAGS = {15: "partition_view", 20: "gather_scatter_view", 21: "strided_view"}
_DYNAMIC = -(1 << 63)
_EXPANSION = 16


class Cursor:
    """Reads a range of the file. No count is believed until the bytes for it are there."""

    def __init__(self, data: bytes, file: str, start: int, end: int) -> None:
        self.data, self.file, self.position, self.end = data, file, start, end
        self.start = start

    def fail(self, problem: str) -> NoReturn:
        raise ParseError(
            f"damaged bytecode at byte {self.position}: {problem}", Location(self.file)
        )

    @property
    def at_end(self) -> bool:
        return self.position >= self.end

    def part(self, size: int) -> Cursor:
        if size > self.end - self.position:
            self.fail("it ends too early")
        self.position += size
        return Cursor(self.data, self.file, self.position - size, self.position)

    def take(self, size: int) -> bytes:
        return self.data[self.part(size).start : self.position]

    def rest(self) -> bytes:
        return self.take(self.end - self.position)

    def byte(self) -> int:
        if self.position >= self.end:
            self.fail("it ends too early")
        self.position += 1
        return self.data[self.position - 1]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value & (1 << 64) - 1
        self.fail("a number is too long")

    def signed(self) -> int:
        value = self.varint()
        return (value >> 1) ^ -(value & 1)

    def count(self) -> int:
        """The length of a list whose items each take a byte or more."""
        count = self.varint()
        if count > self.end - self.position:
            self.fail(f"a list of {count} items cannot fit in what follows")
        return count

    def integers(self, code: str, count: int | None = None) -> tuple[int, ...]:
        count = self.count() if count is None else count
        return struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(code)))

    def align(self, alignment: int, origin: int) -> None:
        self.take(-(self.position - origin) % max(alignment, 1))

    def choice(self, choices: Any) -> Any:
        return self.pick(choices, self.byte())

    def pick(self, items: Any, index: int | None = None) -> Any:
        index = self.varint() if index is None else index
        if index >= len(items):
            self.fail(f"{index} is not among the {len(items)} that it may refer to")
        return items[index]

    def table(self, code: str) -> list[Cursor]:
        count = self.count()
        self.align(struct.calcsize(code), self.start)
        offsets = self.integers(code, count)
        starts = [self.position + offset for offset in offsets]
        ranges = list(zip(starts, [*starts[1:], self.end], strict=False))
        if any(not start <= end <= self.end for start, end in ranges):
            self.fail("a table's offsets are out of order")
        return [Cursor(self.data, self.file, start, end) for start, end in ranges]

    def again(self) -> Cursor:
        return Cursor(self.data, self.file, self.start, self.end)


class Tables:
    def __init__(self, data: bytes, file: str) -> None:
        self.file = file
        cursor = Cursor(data, file, len(MAGIC), len(data))
        major, self.minor = cursor.byte(), cursor.byte()
        cursor.take(2)
        if major != 13 or not 1 <= self.minor <= NEWEST_MINOR:
            message = (
                f"this is bytecode {major}.{self.minor}; tilejit reads 13.1 to 13.{NEWEST_MINOR}"
            )
            raise UnsupportedError(message, Location(file))
        self.sections: dict[int, Cursor] = {}
        while header := cursor.byte():
            size, section = cursor.varint(), header & 0x7F
            if header & 0x80:
                cursor.align(cursor.varint(), 0)
            if section in self.sections or section > PRODUCER:
                cursor.fail(f"section {section} is unknown or repeated")
            self.sections[section] = cursor.part(size)
        self.strings = [item.rest().decode(errors="replace") for item in self._table(STRINGS, "I")]
        # cuTile Rust, which alone lists the names of attributes, writes 13.1's ops as 13.2's.
        from_rust = DEBUG not in self.sections and {"sym_name", "function_type"} <= {*self.strings}
        self.op_minor = max(self.minor, 2) if from_rust else self.minor
        self._allowance = _EXPANSION * max(len(data), 4096)
        self._constants = self._table(CONSTANTS, "Q")
        self._dense: dict[tuple[int, t.Type], Dense] = {}
        self._type_entries = self._table(TYPES, "I")
        self._types: dict[int, Any] = {}
        self._depth = 0
        self._debug_entries: list[Cursor] = []
        self._locations: dict[int, Location | None] = {0: None}
        self._debug_starts: tuple[int, ...] = ()
        self._debug_ids: tuple[int, ...] = ()
        if debug := self.sections.get(DEBUG):
            count = debug.count()
            debug.align(4, debug.start)
            self._debug_starts = debug.integers("I", count)
            count = debug.count()
            debug.align(8, debug.start)
            self._debug_ids = debug.integers("Q", count)
            self._debug_entries = debug.table("I")

    def _table(self, section: int, code: str) -> list[Cursor]:
        return self.sections[section].table(code) if section in self.sections else []

    def spend(self, items: int, cursor: Cursor) -> None:
        """Count what is made anew from a table's entry, which a small file could ask for often."""
        self._allowance -= items
        if self._allowance < 0:
            cursor.fail(f"it expands past the limit of {_EXPANSION} times its size")

    def enter(self, cursor: Cursor) -> None:
        self._depth += 1
        if self._depth > limits.NESTING:
            cursor.fail(f"nesting is past the limit of {limits.NESTING} levels")

    def leave(self) -> None:
        self._depth -= 1

    def string(self, cursor: Cursor) -> str:
        return str(cursor.pick(self.strings))

    def type(self, cursor: Cursor, kind: Any = t.Type) -> Any:
        index = cursor.varint()
        if index not in self._types:
            self.enter(cursor)
            type = self._read_type(cursor.pick(self._type_entries, index).again())
            self.leave()
            if not isinstance(type, tuple) and (problem := type_problem(type)):
                raise ParseError(problem, Location(self.file))
            self._types[index] = type
        if not isinstance(self._types[index], kind):
            cursor.fail(f"type {index} is of the wrong kind for its place")
        return self._types[index]

    def types(self, cursor: Cursor) -> list[t.Type]:
        return [self.type(cursor) for _ in range(cursor.count())]

    def _read_type(self, cursor: Cursor) -> Any:
        tag = cursor.varint()
        if tag in _SCALARS:
            return _SCALARS[tag]
        if tag in _VIEW_TAGS:
            return self._read_view(cursor, _VIEW_TAGS[tag])
        if tag in (12, 14):
            has_attr = self.minor >= 4 and cursor.varint() & 1
            element = self.type(cursor, t.Scalar)
            lists = [cursor.integers("q") for _ in range(2 * (tag == 14))]
            attr = cursor.choice(t.POINTER_ATTRS) if has_attr else None
            if tag == 12:
                return t.Pointer(element, attr)
            shape, strides = (tuple(None if n == _DYNAMIC else n for n in ns) for ns in lists)
            return t.TensorView(element, shape, strides, attr)
        if tag == 13:
            element = self.type(cursor, t.Element)
            return t.TileType(cursor.integers("q"), element)
        if tag == 16:
            return self.types(cursor), self.types(cursor)
        return t.TOKEN if tag == 17 else cursor.fail(f"type tag {tag} is unknown")

    def _read_view(self, cursor: Cursor, kind: str) -> t.TileView:
        flags_first = self.minor >= 3 or kind != "partition_view"
        padded = flags_first and cursor.varint() & 1
        tile = cursor.integers("i")
        traversal = cursor.integers("i") if kind == "strided_view" else ()
        tensor = self.type(cursor, t.TensorView)
        sparse_dim = cursor.varint() if kind == "gather_scatter_view" else None
        dim_map = cursor.integers("i") if sparse_dim is None else ()
        if not flags_first:
            padded = cursor.varint()
        padding = cursor.choice(t.PADDINGS) if padded else None
        dim_map = dim_map or tuple(range(len(tile)))
        return t.TileView(kind, tile, tensor, dim_map, padding, traversal, sparse_dim)

    def dense(self, cursor: Cursor, type: t.Type) -> Dense:
        key = cursor.varint(), type
        if key not in self._dense:
            entry = cursor.pick(self._constants, key[0]).again()
            if not isinstance(type, t.TileType) or not isinstance(type.element, t.Scalar):
                cursor.fail(f"a constant cannot be {type}")
            raw = entry.take(entry.varint())
            self.spend(len(raw), cursor)
            dense = unpack_dense(raw, type.element, type.size)
            self._dense[key] = dense or entry.fail(f"{len(raw)} bytes cannot be a {type}")
        return self._dense[key]

    def attribute(self, cursor: Cursor) -> Any:
        self.enter(cursor)
        value = self._read_attribute(cursor)
        self.leave()
        return value

    def _read_attribute(self, cursor: Cursor) -> Any:
        tag = cursor.byte()
        if tag in (1, 2):
            element = self.type(cursor, t.Scalar)
            if tag == 1:
                bits = cursor.varint()
            else:
                bits = cursor.byte() if element.bits <= 8 else cursor.signed()
            return Dense(element, (as_stored(bits, element),))
        if tag in (8, 12):
            divisor, flags = cursor.varint() if tag == 8 else 0, cursor.byte()
            first, second = (cursor.signed() if flags & bit else None for bit in (1, 2))
            return DivBy(divisor, first, second) if tag == 8 else Bounded(first, second)
        readers: dict[int, Any] = {
            3: lambda cursor: bool(cursor.byte()),
            4: self.type,
            5: self.string,
            6: self.array,
            7: lambda cursor: self.dense(cursor, self.type(cursor)),
            9: lambda cursor: SameElements(cursor.integers("q")),
            10: self.dictionary,
            11: self.hints,
        }
        return (
            readers[tag](cursor) if tag in readers else cursor.fail(f"attribute {tag} is unknown")
        )

    def array(self, cursor: Cursor) -> tuple[Any, ...]:
        return tuple(self.attribute(cursor) for _ in range(cursor.count()))

    def dictionary(self, cursor: Cursor) -> dict[str, Any]:
        return {self.string(cursor): self.attribute(cursor) for _ in range(cursor.count())}

    def hints(self, cursor: Cursor) -> dict[str, Any]:
        def plain(value: Any) -> int | str:
            if isinstance(value, Dense):
                return t.to_signed(value.bits[0], value.element.bits)
            return value if isinstance(value, bool | str) else ""

        hints = self.dictionary(cursor)
        if not all(isinstance(group, dict) for group in hints.values()):
            cursor.fail("a hint is not a dictionary")
        return {arch: {k: plain(v) for k, v in group.items()} for arch, group in hints.items()}

    def location(self, function: int, op: int) -> Location | None:
        """Where the op came from. Functions count from 1, and op 0 is the function itself."""
        if not 0 < function <= len(self._debug_starts):
            return None
        position = self._debug_starts[function - 1] + op
        return self._debug(self._debug_ids[position]) if position < len(self._debug_ids) else None

    def _debug(self, number: int) -> Location | None:
        if number not in self._locations and number <= len(self._debug_entries):
            self._locations[number] = None  # ends a cycle
            cursor = self._debug_entries[number - 1].again()
            tag = cursor.byte()
            if tag == 4:
                cursor.varint()
                file, line = self.string(cursor), cursor.varint()
                # cuTile Python counts columns from 0.
                column = cursor.varint() + (not file.endswith((".rs", ".mlir")))
                self._locations[number] = Location(file, line, column)
            elif tag == 6 and self._depth < 2 * limits.NESTING:
                self._depth += 1
                callee, caller = self._debug(cursor.varint()), self._debug(cursor.varint())
                self._depth -= 1
                self._locations[number] = called_from(callee, caller)
        return self._locations.get(number)
