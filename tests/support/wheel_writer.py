"""Writes a module as bytecode through the cuda-tile wheel's encoder, to test our reader against.

Opcodes, field order, flags and enum numbers all come from the wheel: only names are matched.
"""

import contextlib
import enum
import inspect
import typing

from cuda.tile import _bytecode as bc
from cuda.tile._bytecode import attribute, encodings

from tilejit.ir import types as t
from tilejit.ir.nodes import Bounded, DivBy
from tilejit.ir.table import OPS

VERSIONS = {minor: bc.BytecodeVersion[f"V_13_{minor}"] for minor in range(1, 6)}
ENCODERS = {
    name[len("encode_") : -len("Op")].lower(): function
    for name, function in vars(encodings).items()
    if name.startswith("encode_") and name.endswith("Op")
}
_OUR_FIELD = {"from_": "source", "global_": "global", "partitionable_view": "tensor_view"}
_THEIR_CHOICE = {
    "no_signed_wrap": "nsw",
    "no_unsigned_wrap": "nuw",
    "no_wrap": "nw",
    None: "missing",
}


class NotInThisVersion(Exception):
    pass


def encoder_key(op_name):
    return "fpowf" if op_name == "pow" else op_name.replace("_", "")


def _member(choices, ours):
    wanted = _THEIR_CHOICE.get(ours, ours).replace("_", "")
    return next(member for member in choices if member.name.lower().replace("_", "") == wanted)


def _own_bits(bits, element):
    return bits >> 13 if element is t.TF32 else bits


def _raw(dense):
    element, bits = dense
    if element is not t.I1:
        width = 3 if element is t.TF32 else element.bytes
        return b"".join(_own_bits(n, element).to_bytes(width, "little") for n in bits)
    if len(bits) == 1:
        return b"\xff" if bits[0] else b"\0"
    return sum(bit << n for n, bit in enumerate(bits)).to_bytes(-(-len(bits) // 8), "little")


class _SameElements(attribute.SameElements):
    """The wheel declares this predicate but cannot write it."""

    def encode_tagged(self, string_table, buf):
        buf.extend(attribute.AttributeTag.SameElements.value)
        attribute.encode_varint(len(self.values), buf)
        buf.extend(b"".join(n.to_bytes(8, "little") for n in self.values))


class _Writer:
    def __init__(self, writer):
        self.writer = writer
        self.types = writer.type_table
        self.values = {}

    def type(self, type):
        table = self.types
        if isinstance(type, t.Scalar | t.Token):
            return table.simple(_member(bc.SimpleType, str(type).lower()))
        if isinstance(type, t.TileType):
            return table.tile(self.type(type.element), type.shape)
        if isinstance(type, t.Pointer | t.TensorView):
            attr = _member(bc.PtrAttr, "default" if type.attr == "none" else type.attr)
            if isinstance(type, t.Pointer):
                return table.pointer(self.type(type.pointee), attr)
            sizes = ([n or bc.DYNAMIC_SHAPE for n in ns] for ns in (type.shape, type.strides))
            return table.tensor_view(self.type(type.element), *sizes, attr)
        tensor, padding = self.type(type.tensor), _member(bc.PaddingValue, type.padding)
        if type.kind == "partition_view":
            return table.partition_view(type.tile, tensor, type.dim_map, padding)
        if type.kind == "strided_view":
            return table.strided_view(type.tile, type.traversal, tensor, type.dim_map, padding)
        return table.gather_scatter_view(type.tile, tensor, type.sparse_dim, padding)

    def identity(self, dense):
        element, (bits,) = dense
        if element is t.I1:
            return bc.Bool(bool(bits))
        if not element.is_float:
            return bc.Integer(self.type(element), element.bits, bits)
        simple = _member(bc.SimpleType, element.name.lower())
        return bc.Float(_own_bits(bits, element), simple, self.types)

    def attr(self, kind, value, annotation):
        if value is None:
            return None
        if kind == "enum":
            options = (annotation, *typing.get_args(annotation))
            return _member(next(o for o in options if isinstance(o, enum.EnumType)), value)
        if kind == "predicate":
            if isinstance(value, DivBy | Bounded):
                return getattr(bc, type(value).__name__)(*value)
            return _SameElements(value.sizes)
        if kind == "hints":
            return bc.OptimizationHints([(arch, _hints(group)) for arch, group in value.items()])
        if kind == "numbers":
            return [self.identity(dense) for dense in value]
        return _raw(value) if kind == "dense" else value

    def arguments(self, op, encoder, version):
        spec, results = OPS[op.name], iter(op.results)
        for name, parameter in list(inspect.signature(encoder).parameters.items())[1:]:
            field = _OUR_FIELD.get(name, name)
            if name == "result_types":
                yield [self.type(result.type) for result in results]
            elif name.endswith("_type"):
                old_print = op.name == "print_tko" and version == VERSIONS[1]
                yield None if old_print else self.type(next(results).type)
            elif field in spec.operands:
                if any(value not in self.values for value in op.operands[field]):
                    raise NotInThisVersion("print has no token in 13.1")
                values = [self.values[value] for value in op.operands[field]]
                yield values if spec.operands[field].count == "many" else next(iter(values), None)
            elif (op.name, name) == ("mmai", "overflow"):
                yield bc.AccumOverflow.SATURATE  # the only value before 13.6
            else:
                yield self.attr(spec.attrs[field].kind, op.attrs[field], parameter.annotation)

    def debug_attr(self, place):
        table = self.writer.debug_attr_table
        if not place.line:
            return bc.MISSING_DEBUG_ATTR_ID
        file = table.file(place.file, "")
        scope = table.subprogram(file, 1, "f", "f", table.compile_unit(file), 1)
        here = table.loc(scope, place.file, place.line, max(place.column - 1, 0))
        return table.call_site(here, self.debug_attr(place.caller)) if place.caller else here

    def block(self, block, builder, args):
        self.values.update(zip(block.args, args, strict=True))
        for op in block.ops:
            encoder = ENCODERS[encoder_key(op.name)]
            arguments = list(self.arguments(op, encoder, builder.version))
            if OPS[op.name].since > builder.version.minor():
                raise NotInThisVersion(op.name)
            with builder.debug_attr(self.debug_attr(op.location.origin or op.location)), _asking():
                made = encoder(builder, *arguments)
            for region in op.regions:
                with made.new_block([self.type(arg.type) for arg in region.args]) as inner:
                    self.block(region, builder, inner)
            made = made.done() if op.regions else made
            if made is not None:
                made = made if isinstance(made, tuple) else [made]
                self.values.update(zip(op.results, made, strict=True))


def _hints(group):
    def tagged(value):
        return bc.Bool(value) if isinstance(value, bool) else bc.Integer.create_i32(value)

    return attribute.Dictionary([(name, tagged(value)) for name, value in group.items()])


@contextlib.contextmanager
def _asking():
    """The wheel refuses, in these two ways, what the version asked for cannot hold."""
    try:
        yield
    except (AssertionError, ValueError) as error:
        raise NotInThisVersion(str(error)) from error


def write_bytecode(module, minor=5):
    data = bytearray()
    with _asking(), bc.write_bytecode(len(module.functions), data, VERSIONS[minor]) as output:
        writer = _Writer(output)
        for variable in module.globals:
            if minor < 3 and (variable.constant or variable.private):
                raise NotInThisVersion("a constant or private global")
            output.global_section.define_global(
                variable.name, writer.type(variable.type), _raw(variable.value),
                variable.alignment, variable.constant,
                _member(bc.SymbolVisibility, "private" if variable.private else "public"),
            )  # fmt: skip
        for function in module.functions:
            with output.function(
                function.name,
                [writer.type(arg.type) for arg in function.body.args],
                [writer.type(type) for type in function.result_types],
                function.is_entry,
                {arch: bc.EntryHints(**group) for arch, group in function.hints.items()},
                writer.debug_attr(function.location),
            ) as (builder, parameters):
                writer.block(function.body, builder, parameters)
    return bytes(data)
