"""What the cases exercise. Run this file to rewrite the index that `tilejit ops` prints."""

from __future__ import annotations

import functools
import json
from collections import defaultdict

import tilejit
from optests.op_cases import load_cases
from tilejit.harness.coverage import INDEX
from tilejit.ir import types as t
from tilejit.ir.nodes import Op


@functools.cache
def uses() -> dict[str, list[tuple[str, Op]]]:
    """Each op's uses, with their cases. The loader's own loads and stores are left out."""
    found = defaultdict(list)
    for case in load_cases():
        for op in tilejit.parse(case.text, case.name).entries[0].body.walk():
            if op.location.line in case.own_lines:
                found[op.name].append((case.name, op))
    return found


def elements(op: Op) -> set[str]:
    types = (value.type for value in (*op.inputs, *op.results))
    found = (type.element for type in types if isinstance(type, t.TileType))
    return {"ptr" if isinstance(element, t.Pointer) else element.name for element in found}


def index_text() -> str:
    rows = []
    for name, found in sorted(uses().items()):
        seen = set().union(*(elements(op) for _, op in found))
        types = [element for element in (*t.SCALARS, "ptr") if element in seen]
        entry = {"cases": len({case for case, _ in found}), "types": " ".join(types)}
        rows.append(f" {json.dumps(name)}: {json.dumps(entry)}")
    return "{\n" + ",\n".join(rows) + "\n}\n"


if __name__ == "__main__":
    INDEX.write_text(index_text())
