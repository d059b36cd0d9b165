"""Translates one entry into terms, by running it once on symbols."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilejit.compare.flow import views
from tilejit.compare.flow.ranges import FALSE, TRUE, full_range
from tilejit.compare.flow.rewrite import BOOL, Assume, Rewriter, known_bits
from tilejit.compare.flow.terms import Graph, Range, Term
from tilejit.compare.flow.tokens import Tokens
from tilejit.compare.pairing import Side, contents
from tilejit.compare.uses import has_effect, is_plain_load
from tilejit.ir import types as t
from tilejit.ir.effects import address_of, writes
from tilejit.ir.nodes import Block, Dense, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.walk import carried_arguments


class _Path(NamedTuple):
    """One way out of a branch, a loop's body or the entry."""

    kind: str  # the terminator's name
    condition: Term
    values: list[Term]
    memory: list[Term]


def flat_hints(hints: Mapping[str, Mapping[str, Any]] | None) -> dict[str, Any]:
    groups = (hints or {}).items()
    return {f"hint {key} for {gpu}": value for gpu, group in groups for key, value in group.items()}


def _attrs(op: Op) -> dict[str, Any]:
    attrs: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in op.attrs.items()
    }
    if "inbounds" in attrs:
        attrs["inbounds"] = tuple(map(bool, attrs["inbounds"])) if any(attrs["inbounds"]) else ()
    return flat_hints(attrs.pop("optimization_hints", None)) | attrs


class Flow:
    """`regions` numbers the parameters that overlap no other; region 0 is all other memory."""

    def __init__(
        self, side: Side, graph: Graph, assume: Assume, bounds: Mapping[int, Range],
        regions: Mapping[int, int],
    ) -> None:  # fmt: skip
        self.side = side
        self.terms = terms = Rewriter(graph, assume)
        self.values: dict[Value, Term] = {}
        self.effects: list[Term] = []  # the ops that change memory or the output, in order
        self.loads: list[Term] = []
        # Where each access reaches, and so whether it is out of bounds; and the op that does so.
        self.reaches: list[tuple[Term, Op]] = []
        self.may_hang: list[Term] = []  # loops, which count even if nothing uses them
        self._regions = regions
        self._tokens = Tokens(terms)
        self._copies: Counter[Any] = Counter()
        self._loops = self._reductions = 0

        terms.op = Op("entry", side.function.location)
        for parameter in side.function.body.args:
            self.values[parameter] = self._parameter(parameter, bounds)
        self._memory = [terms.make("memory", None, region=n) for n in range(len(regions) + 1)]
        self._scope = terms.make("entry", None)
        paths = self._body(side.function.body, "return")
        memory = self._merge(paths, [path.memory for path in paths])
        loops = terms.make("all", None, [("loop", loop) for loop in self.may_hang])
        self.outcome = terms.make("outcome", None, [("part", part) for part in (*memory, loops)])

    def _parameter(self, parameter: Value, bounds: Mapping[int, Range]) -> Term:
        if parameter in self.side.fixed:
            return self.terms.constant(self.side.fixed[parameter], parameter.tile)
        slot = self.side.slots[parameter]
        term = self.terms.make("parameter", parameter.type, slot=slot)
        term.range = bounds.get(slot) or full_range(parameter.type)
        return term

    def _get(self, values: Iterable[Value]) -> list[Term]:
        return [self.values[value] for value in values]

    def _operands(self, op: Op) -> list[tuple[str, Term]]:
        spec = OPS[op.name].operands
        return [
            (f"{name} {position}" if spec[name].count == "many" else name, self.values[value])
            for name, group in op.operands.items()
            for position, value in enumerate(group)
        ]

    def _guard(self) -> Term:
        """When the op at hand runs. What may fault or has an effect is tied to it."""
        return self.terms.make("guard", None, [("loop", self._scope), ("condition", self._path)])

    # Control flow.

    def _body(self, block: Block, ending: str) -> list[_Path]:
        """Every way out of an entry or a loop's body. Exactly one is taken."""
        self._path = self.terms.constant(TRUE, BOOL)
        self._exits: list[_Path] = []
        if last := self._block(block):
            self._exits.append(last._replace(kind=ending))
        return self._exits

    def _block(self, block: Block) -> _Path | None:
        """The way to the block's end, or None if every way leaves it early."""
        for op in block.ops:
            self.terms.op = op
            if OPS[op.name].role == "terminator":
                path = _Path(op.name, self._path, self._get(op.inputs), self._memory)
                if op.name == "yield":
                    return path
                self._exits.append(path)
                return None
            results = self._translate(op)
            if results is None:
                return None
            self.values.update(zip(op.results, results, strict=True))
        return _Path("yield", self._path, [], self._memory)

    def _merge(self, paths: Sequence[_Path], rows: Sequence[list[Term]]) -> list[Term]:
        """The row of whichever path is taken."""
        merged = rows[-1]
        for path, row in zip(paths[-2::-1], rows[-2::-1], strict=True):
            pairs = zip(row, merged, strict=True)
            merged = [self.terms.select(path.condition, a, b) for a, b in pairs]
        return merged

    def _either(self, paths: Iterable[_Path]) -> Term:
        conditions = (path.condition for path in paths)
        never = self.terms.constant(FALSE, BOOL)
        return functools.reduce(lambda a, b: self.terms.apply("ori", BOOL, a, b), conditions, never)

    def _if(self, op: Op) -> list[Term] | None:
        terms, condition = self.terms, self.values[op["condition"]]
        path, memory, exits = self._path, self._memory, len(self._exits)
        arms = []
        for region, test in zip(op.regions, (condition, terms.negate(condition)), strict=True):
            if test.value != FALSE:
                self._path, self._memory = terms.apply("andi", BOOL, path, test), memory
                arms.append(self._block(region))
                terms.op = op
        ends = [arm for arm in arms if arm]
        if not ends:
            return None
        self._path = path if len(self._exits) == exits else self._either(ends)
        ends[0] = ends[0]._replace(condition=condition)
        self._memory = self._merge(ends, [end.memory for end in ends])
        return self._merge(ends, [end.values for end in ends])

    def _loop(self, op: Op) -> list[Term] | None:
        terms, depth, guard = self.terms, self._loops + 1, self._guard()
        outside = self._scope, self._path, self._exits, self._loops
        counter = self._counter(op, depth, guard) if op.name == "for" else None
        header = [("counter", counter)] if counter else []
        self._scope = terms.make("trip", None, [("guard", guard), *header], loop=depth)
        self._loops = depth

        arguments, count = carried_arguments(op), len(op.operands["initValues"])
        initial = [*self._get(op.operands["initValues"]), *self._memory]
        carried = [
            terms.make("carried", first.type, [("first value", first)], loop=depth)
            if varies
            else first
            for first, varies in zip(initial, self._varying(op), strict=True)
        ]
        self.values.update(zip(arguments, carried[:count], strict=True))
        self._memory = carried[count:]
        paths = self._body(op.regions[0], "continue")
        terms.op = op
        repeats = [path for path in paths if path.kind == "continue"]
        rows = [path.values + path.memory for path in repeats] or [carried]
        for first, term, following in zip(
            initial, carried, self._merge(repeats, rows), strict=True
        ):
            if term is not first:
                term.next = following
        self._scope, self._path, self._exits, self._loops = outside
        if counter is None:
            self._memory = carried[count:]
            return self._leave([path for path in paths if path.kind != "continue"], guard)
        final = [self._at_exit(term, counter) for term in carried]
        self._memory = final[count:]
        return final[:count]

    def _varying(self, loop: Op) -> list[bool]:
        """Whether the loop may change each carried value, and each region of memory."""
        root = self.side.uses.root
        pairs = zip(carried_arguments(loop), loop.operands["initValues"], strict=True)
        effects = (op for op in loop.regions[0].walk() if has_effect(op) and not is_plain_load(op))
        written = {region for op in effects for region in self._touched(op)}
        changed = [root(argument) is not root(first) for argument, first in pairs]
        return changed + [region in written for region in range(len(self._memory))]

    def _counter(self, op: Op, depth: int, guard: Term) -> Term:
        lower, upper, step = self._get(op.inputs[:3])
        operands = [("lower bound", lower), ("upper bound", upper), ("step", step)]
        unsigned = op.attrs["unsignedCmp"]
        counter = self.terms.make("counter", step.type, operands, loop=depth, unsigned=unsigned)
        self.values[op.regions[0].args[0]] = counter
        if not step.range or step.range[0] <= 0:
            operands.append(("guard", guard))  # whether it faults depends on its bounds too
            self.may_hang.append(self.terms.make("for", None, operands, unsigned=unsigned))
        return counter

    def _at_exit(self, term: Term, end: Term) -> Term:
        """What a term is when the loop just left ends: by its counter, or when `end` is true."""
        depth = self._loops + 1
        if term.depth < depth:
            return term
        return self.terms.make("exit", term.type, [("value", term), ("end", end)], loop=depth)

    def _leave(self, paths: list[_Path], guard: Term) -> list[Term] | None:
        """Go on from a `loop`, which these paths end by `break` or by `return`."""
        terms, stop = self.terms, self._either(paths)
        self.may_hang.append(terms.make("loop", None, [("end", stop), ("guard", guard)]))
        if paths:
            self._memory = self._merge(paths, [path.memory for path in paths])
        # With no way out, what the loop does to memory on each trip must still count.
        self._memory = [self._at_exit(memory, stop) for memory in self._memory]
        breaks = [path for path in paths if path.kind == "break"]
        if len(breaks) < len(paths) or not breaks:
            broke = self._at_exit(self._either(breaks), stop)
            returned = terms.apply("andi", BOOL, self._path, terms.negate(broke))
            self._exits.append(_Path("return", returned, [], self._memory))
            self._path = terms.apply("andi", BOOL, self._path, broke)
        if not breaks:
            return None
        values = self._merge(breaks, [path.values for path in breaks])
        return [self._at_exit(value, stop) for value in values]

    def _reduction(self, op: Op) -> list[Term]:
        body, terms = op.regions[0], self.terms
        self._reductions += 1
        for position, arg in enumerate(body.args):
            level = self._reductions
            self.values[arg] = terms.make("argument", arg.type, level=level, position=position)
        outside = self._scope, self._path, self._exits, self._memory
        self._scope = self._guard()
        paths = self._body(body, "yield")
        self._scope, self._path, self._exits, self._memory = outside
        self._reductions -= 1
        terms.op = op
        combined = [(f"body result {n}", term) for n, term in enumerate(paths[-1].values)]
        operands, attrs = self._operands(op), _attrs(op)
        (role, source), *others = operands
        if op.name == "scan" and source.op == "permute" and not others:  # the scan may go first
            inner = Value(source.args[0].tile)
            attrs["dim"] = source.attrs["permutation"][attrs["dim"]]
            whole = terms.make(op.name, None, [(role, source.args[0]), *combined], **attrs)
            (scanned,) = self._results(whole, [inner])
            return [terms.rearrange("permute", source.tile, scanned, source.attrs)]
        return self._results(terms.make(op.name, None, [*operands, *combined], **attrs), op.results)

    def _results(self, whole: Term, results: Sequence[Value]) -> list[Term]:
        return [
            self.terms.make("result", result.type, [("op", whole)], position=position)
            for position, result in enumerate(results)
        ]

    # Memory.

    def _touched(self, op: Op) -> list[int]:
        """An op that orders others, or that is seen from outside, touches every region."""
        if self._regions and op.attrs.get("memory_ordering_semantics") == "weak":
            origins = self.side.effects.origins_of(op)
            if None not in origins:
                slots = (self.side.slots[o] if isinstance(o, Value) else -1 for o in origins)
                return sorted({self._regions.get(slot, 0) for slot in slots})
        return list(range(len(self._memory)))

    def _effect(self, op: Op) -> list[Term]:
        terms, tokens, regions = self.terms, self._tokens, self._touched(op)
        operands, changes = dict(self._operands(op)), not is_plain_load(op)
        if "mask" in operands and operands["mask"].value == TRUE:
            del operands["mask"]
            operands.pop("paddingValue", None)
        padding = operands.pop("paddingValue", None)  # it is a `select` after the load
        if "view" in operands and writes(op):
            operands["view"] = views.without_padding(terms, operands["view"])
        waited = tokens.members([operands.pop("token")] if "token" in operands else [])
        if not changes and op.optional("token") not in self.side.uses.after_writes:
            awaited = 0
        else:
            awaited = tokens.conflicting(waited, regions, changes)
        operands |= {"guard": self._guard(), "token": tokens.token(awaited)}
        pairs = [*operands.items(), *(("memory", self._memory[region]) for region in regions)]
        attrs = _attrs(op) | {"regions": tuple(regions)}
        whole = terms.make(op.name, None, pairs, **attrs)
        if changes:
            self._memory = [whole if n in regions else old for n, old in enumerate(self._memory)]
            self.effects.append(whole)
        else:
            whole = self._load_copy(whole, op)
            self.loads.append(whole)
        if OPS[op.name].role == "memory":
            self.reaches.append((self._reach(op, operands), op))
        results = self._results(whole, [r for r in op.results if r.type is not t.TOKEN])
        if padding:
            results[0] = terms.apply(
                "select", op.result.tile, operands["mask"], results[0], padding
            )
        if len(results) < len(op.results):
            results.append(tokens.finish(whole, waited, awaited, regions, changes))
        return results

    def _reach(self, op: Op, operands: Mapping[str, Term]) -> Term:
        place = self.values[address_of(op)]
        if place.op == "view":
            place = views.without_padding(self.terms, place)
        limits = [
            item for item in operands.items() if item[0].startswith(("index", "mask", "guard"))
        ]
        return self.terms.make("reach", None, [("place", place), *limits])

    def _load_copy(self, load: Term, op: Op) -> Term:
        """Equal loads are one, unless something waits for only some of them."""
        read, awaited = (result in self.side.uses.used for result in op.results)
        if not read and not awaited:
            return load
        copy = self._copies[load] + (awaited and load in self._copies)
        self._copies[load] = copy + awaited
        return (
            self.terms.make(load.op, None, load.operands, **load.attrs, copy=copy) if copy else load
        )

    # Values.

    def _translate(self, op: Op) -> list[Term] | None:
        terms, name, args = self.terms, op.name, self._get(op.inputs)
        if has_effect(op):
            return self._effect(op)
        if OPS[name].role == "elementwise":
            return [terms.apply(name, op.result.tile, *args, **op.attrs)]
        match name:
            case "if":
                return self._if(op)
            case "for" | "loop":
                return self._loop(op)
            case "reduce" | "scan":
                return self._reduction(op)
            case "get_tile_block_id" | "get_num_tile_blocks":
                kind = "block" if name == "get_tile_block_id" else "grid"
                return [terms.make(kind, op.result.type, axis=axis) for axis in "xyz"]
            case "get_tensor_shape":
                return [views.extent(terms, args[0], n, r.tile) for n, r in enumerate(op.results)]
            case "get_index_space_shape":
                view, results = op["src"].view, enumerate(op.results)
                return [views.tile_count(terms, args[0], view, n, r.tile) for n, r in results]
        return [self._value(op, args)]

    def _value(self, op: Op, args: list[Term]) -> Term:
        terms, type = self.terms, op.result.type
        operands, attrs = self._operands(op), _attrs(op)
        match op.name:
            case "assume":
                return args[0]
            case "constant":
                return terms.dense(op.attrs["value"], op.result.tile)
            case "reshape" | "broadcast" | "permute":
                return terms.rearrange(op.name, op.result.tile, args[0], attrs)
            case "cat" if attrs["dim"] == 0 and all(parts := list(map(known_bits, args))):
                bits = tuple(each for part in parts for each in part or ())
                return terms.dense(Dense(op.result.element, bits), op.result.tile)  # type: ignore[arg-type]
            case "make_token" | "join_tokens":
                return self._tokens.token(self._tokens.members(args))
            case "get_global":
                slot, variable = self.side.globals[op.attrs["name"]]
                attrs = {"slot": slot, "constant": variable.constant, "storage": variable.type}
                attrs |= {"alignment": variable.alignment, "value": contents(variable)}
            case "alloca" if op.result in self.side.uses.used:
                kind = (type, *attrs.values())
                self._copies[kind] += 1
                operands, attrs["copy"] = [("guard", self._guard())], self._copies[kind]
            case "extract" | "insert" if not self._is_inside(op):
                piece = terms.make(op.name, type, [*operands, ("guard", self._guard())])
                self.reaches.append((piece, op))
                return piece
        if isinstance(type, t.TensorView):
            return views.tensor_view(terms, type, args[0], args[1:])
        if isinstance(type, t.TileView):
            return views.tile_view(terms, type, args[0])
        return terms.make(op.name, type, operands, **attrs)

    def _is_inside(self, op: Op) -> bool:
        """Whether an `extract` or `insert` is sure to name a piece that exists."""
        sizes = zip(op["source"].shape, op.result.shape, strict=True)
        return all(
            index.range and index.range[0] >= 0 and index.range[1] < max(pair) // min(pair)
            for index, pair in zip(self._get(op.operands["indices"]), sizes, strict=True)
        )
