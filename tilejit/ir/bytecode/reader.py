"""Reads the functions, globals and ops of Tile IR bytecode 13.1 to 13.5."""

from __future__ import annotations

from typing import Any

from tilejit.errors import Location, UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.bytecode.tables import FUNCTIONS, GLOBALS, PRODUCER, Cursor, Tables
from tilejit.ir.module import Module
from tilejit.ir.nodes import Block, Bounded, Dense, DivBy, Function, Global, Op, SameElements, Value
from tilejit.ir.table import OPS, PREVIEW_CALL_OPCODE, Attr, OpSpec, complete

_BY_OPCODE = {spec.opcode: spec for spec in OPS.values()}


def read_bytecode(data: bytes, file: str) -> Module:
    tables = Tables(data, file)
    module = Module("kernels", file)
    if cursor := tables.sections.get(PRODUCER):
        module.producer = tables.string(cursor)
    if cursor := tables.sections.get(GLOBALS):
        module.globals = [_read_global(tables, cursor) for _ in range(cursor.count())]
    if cursor := tables.sections.get(FUNCTIONS):
        module.functions = [_FunctionReader(tables).read(cursor) for _ in range(cursor.count())]
    return module


def _read_global(tables: Tables, cursor: Cursor) -> Global:
    name, type = tables.string(cursor), tables.type(cursor)
    value, alignment = tables.dense(cursor, type), cursor.varint()
    private, constant = (cursor.byte(), cursor.varint()) if tables.minor >= 3 else (0, 0)
    return Global(
        name, type, value, alignment, bool(constant), bool(private), Location(tables.file)
    )


class _FunctionReader:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.values: list[Value] = []
        self.debug_index = 0
        self.ops_read = 0
        self.fallback = Location(tables.file)

    def next_location(self) -> Location:
        self.ops_read += 1
        return self.tables.location(self.debug_index, self.ops_read - 1) or self.fallback

    def read(self, cursor: Cursor) -> Function:
        tables = self.tables
        name, (inputs, outputs) = tables.string(cursor), tables.type(cursor, tuple)
        flags, self.debug_index = cursor.byte(), cursor.varint()
        self.fallback = self.next_location()
        function = Function(name, self.fallback, is_entry=bool(flags & 2))
        function.result_types = outputs
        if flags & (2 if tables.minor >= 5 else 4):
            if cursor.byte() != 11:
                cursor.fail("expected the entry's hints")
            function.hints = tables.hints(cursor)
        if tables.minor >= 5:
            tables.attribute(cursor)  # attributes of the arguments, which change no value
        tables.spend(len(inputs) + len(outputs), cursor)
        function.body.args = [Value(type, f"arg{n}") for n, type in enumerate(inputs)]
        self.values += function.body.args
        body = cursor.part(cursor.varint())
        while not body.at_end:
            function.body.ops.append(self.op(body))
        self.terminate(function.body, "return", self.fallback)
        return function

    def terminate(self, block: Block, name: str, location: Location) -> None:
        if not block.ops or OPS[block.ops[-1].name].role != "terminator":
            block.ops.append(Op(name, location))
            complete(block.ops[-1])

    def op(self, cursor: Cursor) -> Op:
        opcode, location, minor = cursor.varint(), self.next_location(), self.tables.op_minor
        if opcode == PREVIEW_CALL_OPCODE:
            message = "the preview 'call' op enters foreign GPU code, which cannot run on a CPU"
            raise UnsupportedError(message, location)
        if opcode not in _BY_OPCODE:
            cursor.fail(f"opcode {opcode} is unknown")
        spec = _BY_OPCODE[opcode]
        op = Op(spec.name, location)
        if any(f.count == "many" for f in (*spec.operands.values(), *spec.results.values())):
            op.add_results(self.tables.types(cursor))
        else:
            op.add_results([self.tables.type(cursor) for _ in spec.results])
        encoded_results = len(op.results)
        if spec.name == "print_tko" and not op.results:  # it had no token before 13.2
            op.add_results([t.TOKEN])
        attrs = {name: attr for name, attr in spec.attrs.items() if attr.since <= minor}
        flagged = [
            name for name, attr in attrs.items() if attr.kind == "flag" or attr.default is None
        ]
        flagged += [
            n for n, f in spec.operands.items() if f.count == "optional" and f.since <= minor
        ]
        flags = cursor.varint() if flagged else 0
        present = {name for bit, name in enumerate(flagged) if flags >> bit & 1}
        for name, attr in attrs.items():
            if attr.kind == "flag":
                op.attrs[name] = name in present
            elif attr.default is not None or name in present:
                op.attrs[name] = self.attr(cursor, attr, op)
        self.operands(cursor, spec, op, present)
        if spec.name == "load_ptr_tko" and not op.operands["mask"]:
            op.operands["paddingValue"] = []  # cuTile writes one that nothing can select
        if spec.regions:
            op.regions = [self.region(cursor, op) for _ in range(cursor.count())]
            if spec.name == "if" and len(op.regions) == 1:
                op.regions.append(Block())
                self.terminate(op.regions[1], "yield", location)
        complete(op)
        self.values += op.results[:encoded_results]
        return op

    def attr(self, cursor: Cursor, attr: Attr, op: Op) -> Any:
        match attr.kind:
            case "enum":
                return cursor.choice(attr.choices)
            case "int":
                return t.to_signed(cursor.varint(), 64)
            case "bool":
                return bool(cursor.byte())
            case "ints":
                return cursor.integers("i")
            case "bools":
                return cursor.integers("?")
            case "string" | "symbol":
                return self.tables.string(cursor)
            case "dense":
                return self.tables.dense(cursor, op.result.type)
            case "hints":
                return self.tables.hints(cursor)
            case "numbers":
                numbers = tuple(
                    Dense(t.I1, (int(item),)) if isinstance(item, bool) else item
                    for item in self.tables.array(cursor)
                )
                if all(isinstance(item, Dense) and len(item.bits) == 1 for item in numbers):
                    return numbers
            case _:
                if isinstance(
                    found := self.tables.attribute(cursor), DivBy | SameElements | Bounded
                ):
                    return found
        cursor.fail(f"an attribute of '{op.name}' is of the wrong kind")

    def operands(self, cursor: Cursor, spec: OpSpec, op: Op, present: set[str]) -> None:
        counts = [field.count for field in spec.operands.values()]
        # With a single list and nothing optional, one total replaces the list's own length.
        total = cursor.count() if counts.count("many") == 1 and "optional" not in counts else None
        for name, field in spec.operands.items():
            if field.count == "many":
                count = cursor.count() if total is None else total - counts.count("one")
            else:
                count = int(field.count == "one" or name in present)
            op.operands[name] = [cursor.pick(self.values) for _ in range(count)]

    def region(self, cursor: Cursor, owner: Op) -> Block:
        block, blocks = Block(), cursor.varint()
        if blocks > 1:
            cursor.fail("a region has more than one block")
        if blocks:
            self.tables.enter(cursor)
            outer = len(self.values)
            block.args = [Value(type) for type in self.tables.types(cursor)]
            self.values += block.args
            block.ops = [self.op(cursor) for _ in range(cursor.count())]
            del self.values[outer:]
            self.tables.leave()
        self.terminate(
            block, "continue" if owner.name in ("for", "loop") else "yield", owner.location
        )
        return block
