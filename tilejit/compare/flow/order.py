"""Explains differences in the order of memory ops: as they are written, and by their tokens."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilejit.compare.flow.terms import Term
from tilejit.compare.flow.translate import Flow
from tilejit.compare.report import SEMANTICS, Finding
from tilejit.ir import types as t
from tilejit.ir.nodes import Op

_MOST_NAMED = 3


def order_differences(
    a: Flow, b: Flow, partners: Mapping[Term, Term], classes: list[int], alone: bool
) -> list[Finding]:
    """`partners` pairs A's ops with B's. `alone` says that nothing else was found to differ."""
    pairs = {x: y for x, y in partners.items() if "memory" in x.roles and "memory" in y.roles}
    loads = {classes[y.id]: y for y in b.loads}
    pairs |= {x: loads[classes[x.id]] for x in a.loads if classes[x.id] in loads}
    pairs = dict(sorted(pairs.items(), key=lambda pair: a.terms.origins[pair[0]].serial))
    return list(_swaps(a, b, pairs, alone)) or list(_waits(a, b, pairs))


def _name(op: Op) -> str:
    return f"the '{op.name}' of line {op.location.line}"


def _swaps(a: Flow, b: Flow, pairs: Mapping[Term, Term], alone: bool) -> Iterator[Finding]:
    writers = set(a.effects)
    # For each region, and for writers alone or all ops: of those so far in A, the last in B.
    latest: dict[tuple[int, bool], Term] = {}

    def position(term: Term) -> int:
        return b.terms.origins[pairs[term]].serial

    for x, y in pairs.items():
        regions = x.attrs["regions"]
        earlier = (latest.get((region, x not in writers)) for region in regions)
        passed = next((w for w in earlier if w and position(w) > position(x)), None)
        # Ops in the two branches of an `if` have no order, so be sure before adding to a list.
        if passed and (alone or dict(passed.operands)["guard"] is dict(x.operands)["guard"]):
            ours, theirs = a.terms.origins, b.terms.origins
            message = (
                f"memory order: this '{ours[x].name}' comes after {_name(ours[passed])} in A, "
                f"but before {_name(theirs[pairs[passed]])} in B"
            )
            yield Finding(SEMANTICS, message, ours[x].location, theirs[y].location)
        for region in regions:
            for key in {(region, False), (region, x in writers)}:
                if key not in latest or position(x) > position(latest[key]):
                    latest[key] = x


def _awaited(op: Term) -> tuple[Term, ...]:
    token = dict(op.operands)["token"]
    return token.args if token.op == "after" else (token,)


def _list(flow: Flow, members: tuple[Term, ...]) -> str:
    ops = sorted((flow.terms.origins[member] for member in members), key=lambda op: op.serial)
    more = f" and {len(ops) - _MOST_NAMED} more" if len(ops) > _MOST_NAMED else ""
    return " and ".join(map(_name, ops[:_MOST_NAMED])) + more or "nothing"


def _waits(a: Flow, b: Flow, pairs: Mapping[Term, Term]) -> Iterator[Finding]:
    paired = set(pairs.values())
    for x, y in pairs.items():
        ours, theirs = _awaited(x), _awaited(y)
        # An op that has no partner is reported already. A loop's token is known by its kind.
        if any(m.type is not t.TOKEN and m not in pairs for m in ours) or any(
            m.type is not t.TOKEN and m not in paired for m in theirs
        ):
            continue
        if {pairs.get(m, m.op) for m in ours} != {m if m in paired else m.op for m in theirs}:
            op = a.terms.origins[x]
            message = (
                f"memory order: this '{op.name}' waits for {_list(a, ours)} in A, "
                f"but for {_list(b, theirs)} in B"
            )
            note = "on a GPU only tokens order memory ops; tilejit runs them as they are written"
            yield Finding(SEMANTICS, message, op.location, b.terms.origins[y].location, (note,))
