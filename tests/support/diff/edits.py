"""Edits of a module in memory: those that must not matter to `diff`, and random ones that may."""

import copy

import tilejit
from tilejit.ir import types as t
from tilejit.ir.nodes import Bounded, Dense, Op
from tilejit.ir.table import OPS, complete

COMMUTATIVE = {
    "addf",
    "mulf",
    "maxf",
    "minf",
    "addi",
    "muli",
    "maxi",
    "mini",
    "andi",
    "ori",
    "xori",
}


def reprinted(module):
    return tilejit.parse(str(module), "edited.mlir")


def blocks_of(module):
    bodies = [function.body for function in module.functions]
    return bodies + [region for body in bodies for op in body.walk() for region in op.regions]


def ops_of(module):
    return [op for function in module.functions for op in function.body.walk()]


def inside(op):
    return [op, *(inner for region in op.regions for inner in region.walk())]


def make_op(name, like, type, attrs=None, **operands):
    op = Op(name, like.location)
    op.attrs, op.operands = dict(attrs or {}), {role: [value] for role, value in operands.items()}
    op.add_results([type])
    complete(op)
    return op


# Noise.


def rename(module, random):
    values = [value for op in ops_of(module) for value in op.results]
    values += [value for block in blocks_of(module) for value in block.args]
    for value, number in zip(values, random.sample(range(len(values)), len(values)), strict=True):
        value.name = f"v{number}"
    for function in module.functions:
        function.name += "_port"
    module.globals = [
        variable._replace(name=f"{variable.name}_port") for variable in module.globals
    ]
    for op in ops_of(module):
        if op.name == "get_global":
            op.attrs["name"] += "_port"
    random.shuffle(module.functions)


def _footprint(op):
    """0 if it may go anywhere, 1 if it may pass other loads, 2 if it may pass no memory op."""
    found = 0
    for inner in inside(op):
        weak = inner.attrs.get("memory_ordering_semantics") == "weak"
        if weak and inner.name.startswith("load"):
            found = max(found, 1)
        elif OPS[inner.name].role in ("memory", "effect"):
            found = max(found, 2)
    return found


def _is_fence(op):
    """Whether what follows it may not run."""
    loops = op.name in ("for", "reduce", "scan")
    leaving = {"return"} if op.name == "loop" else {"return", "break", "continue"}
    return op.name == "yield" or (not loops and any(inner.name in leaving for inner in inside(op)))


def reorder(module, random):
    """Any order that keeps definitions before uses, and writes where they were among accesses."""
    for block in blocks_of(module):
        facts = {op: (_footprint(op), _is_fence(op)) for op in block.ops}
        order = []
        for op in block.ops:
            needs = {value.op for inner in inside(op) for value in inner.inputs}
            (footprint, fence), first = facts[op], len(order)
            while first and not fence:
                earlier = order[first - 1]
                if earlier in needs or facts[earlier][1] or facts[earlier][0] + footprint > 2:
                    break
                first -= 1
            order.insert(random.randint(first, len(order)), op)
        block.ops = order


def commute(module, random):
    for op in ops_of(module):
        if op.name in COMMUTATIVE and random.random() < 0.5:
            op.operands["lhs"], op.operands["rhs"] = op.operands["rhs"], op.operands["lhs"]


def permute_carried(module, random):
    for loop in ops_of(module):
        if loop.name != "for":
            continue
        order = random.sample(range(len(loop.results)), len(loop.results))
        lists = [loop.results, loop.operands["initValues"]]
        pending = list(loop.regions[0].ops)
        for op in pending:
            pending += [inner for region in op.regions for inner in region.ops if op.name == "if"]
            lists += [op.operands["operands"]] if op.name == "continue" else []
        for values in lists:
            values[:] = [values[n] for n in order]
        args = loop.regions[0].args
        args[1:] = [args[1 + n] for n in order]


def pad(module, random):
    """Dead arithmetic, repeated constants and assumptions that say nothing."""
    for block in blocks_of(module):
        ops = []
        for op in block.ops:
            for group in op.operands.values():
                for n, value in enumerate(group):
                    if not isinstance(value.type, t.TileType) or random.random() < 0.7:
                        continue
                    if value.op and value.op.name == "constant":
                        ops.append(make_op("constant", op, value.type, value.op.attrs))
                    elif value.element in (t.I32, t.I64):
                        ops.append(make_op("muli", op, value.type, lhs=value, rhs=value))
                        anything = {"predicate": Bounded(None, None)}
                        ops.append(make_op("assume", op, value.type, anything, value=value))
                    else:
                        continue
                    group[n] = ops[-1].result
            ops.append(op)
        block.ops = ops


def disguised(module, random):
    module = reprinted(module)
    for edit in (pad, reorder, commute, permute_carried, rename):
        edit(module, random)
    return reprinted(module)


# Mutations. Each changes the op at `block.ops[index]`, and may leave the module invalid.


def _visible(module, op):
    """The values defined before an op. Those out of its scope make the module invalid."""
    values = [value for block in blocks_of(module) for value in block.args]
    return values + [
        v for other in ops_of(module) if other.serial < op.serial for v in other.results
    ]


def _other_op(module, block, index, random):
    op = block.ops[index]
    spec = OPS[op.name]
    alike = [
        s for s in OPS.values() if s.role == spec.role and list(s.operands) == list(op.operands)
    ]
    spec = random.choice(alike)
    op.name, op.attrs = spec.name, {k: v for k, v in op.attrs.items() if k in spec.attrs}
    if "signedness" in spec.attrs:
        op.attrs.setdefault("signedness", "signed")
    complete(op)


def _other_attribute(module, block, index, random):
    op = block.ops[index]
    name = random.choice(list(op.attrs))
    attr, value = OPS[op.name].attrs[name], op.attrs[name]
    if attr.kind == "enum":
        op.attrs[name] = random.choice(attr.allowed or attr.choices)
    elif attr.kind in ("flag", "bool"):
        op.attrs[name] = not value
    elif attr.kind == "int":
        op.attrs[name] = random.randrange(3)
    elif attr.kind == "ints":
        op.attrs[name] = random.sample(list(value), len(value))
    elif attr.kind == "dense":
        bits, width = list(value.bits), value.element.bits
        at = random.randrange(len(bits))
        choices = (
            bits[at] + 1,
            bits[at] - 1,
            -bits[at],
            0,
            1,
            bits[at] ^ 1 << random.randrange(width),
        )
        bits[at] = random.choice(choices) % (1 << width)
        op.attrs[name] = Dense(value.element, tuple(bits))


def _other_operand(module, block, index, random):
    op = block.ops[index]
    group = random.choice([group for group in op.operands.values() if group])
    at = random.randrange(len(group))
    group[at] = random.choice([v for v in _visible(module, op) if v.type == group[at].type])


def _swap_operands(module, block, index, random):
    places = [(group, n) for group in block.ops[index].operands.values() for n in range(len(group))]
    a, i = random.choice(places)
    b, j = random.choice([(group, n) for group, n in places if group[n].type == a[i].type])
    a[i], b[j] = b[j], a[i]


def _drop_operand(module, block, index, random):
    op = block.ops[index]
    optional = [name for name, field in OPS[op.name].operands.items() if field.count == "optional"]
    op.operands[random.choice(optional)] = []


def _drop_op(module, block, index, random):
    op = block.ops.pop(index)
    for result in op.results:
        stand_ins = [value for value in op.inputs if value.type == result.type] or [result]
        for user in ops_of(module):
            for group in user.operands.values():
                group[:] = [stand_ins[0] if value is result else value for value in group]


def _repeat_op(module, block, index, random):
    again = copy.copy(block.ops[index])
    again.results = []
    again.add_results([value.type for value in block.ops[index].results])
    block.ops.insert(random.randrange(index, len(block.ops)), again)


def _move_op(module, block, index, random):
    target = random.choice([block, *blocks_of(module)[:3], block])
    op = block.ops.pop(index)
    target.ops.insert(random.randrange(len(target.ops)), op)


def _swap_branches(module, block, index, random):
    block.ops[index].regions.reverse()


def _other_view(module, block, index, random):
    value = block.ops[index].result
    if isinstance(value.type, t.TileView):
        axes = value.type.dim_map
        changes = {"padding": random.choice([None, *t.PADDINGS])}, {"dim_map": axes[::-1]}
        value.type = t.TileView(**vars(value.type) | random.choice(changes))


MUTATIONS = [
    (_other_op, lambda op: OPS[op.name].role in ("elementwise", "terminator")),
    (_other_attribute, lambda op: op.attrs and op.name != "constant"),
    (_other_attribute, lambda op: op.name == "constant"),
    (_other_operand, lambda op: op.inputs),
    (_other_operand, lambda op: op.inputs and OPS[op.name].role in ("terminator", "control")),
    (_swap_operands, lambda op: len(op.inputs) > 1),
    (_drop_operand, lambda op: "token" in op.operands and "fence" not in op.name),
    (_drop_op, lambda op: OPS[op.name].role != "terminator"),
    (_repeat_op, lambda op: OPS[op.name].role == "memory"),
    (_move_op, lambda op: OPS[op.name].role in ("memory", "control")),
    (_swap_branches, lambda op: op.name == "if"),
    (_other_view, lambda op: op.name in ("make_partition_view", "make_strided_view")),
]


def mutated(module, random):
    """A valid module with one random change, or None if this try made none."""
    mutation, applies = random.choice(MUTATIONS)
    if not any(map(applies, ops_of(module))):
        return None
    edited = tilejit.parse(module.source)
    places = [(b, n) for b in blocks_of(edited) for n, op in enumerate(b.ops) if applies(op)]
    mutation(edited, *random.choice(places), random)
    try:
        text = str(edited)
        mutant = tilejit.compile(tilejit.parse(text, "mutant.mlir")).module
        return None if text == str(module) else mutant
    except (KeyError, tilejit.TileJitError):  # the printer met a value that is not defined yet
        return None
