"""The op table, set beside the op tests and beside the specification's Ops.td."""

from __future__ import annotations

import json
import re
from pathlib import Path

from tilejit import limits
from tilejit.errors import Location, ParseError
from tilejit.ir.table import OLD_NAMES, OPS
from tilejit.ir.types import SCALARS

INDEX = Path(__file__).with_name("op_index.json")  # written by optests/op_coverage.py
_DEFINITION = re.compile(r'^def\s+\w+Op\s*:\s*\w+<\s*"([\w.]+)"', re.MULTILINE)
_STRUCTURE = {"module", "entry", "global"}  # ops in Ops.td, but a module's parts here


def listing() -> str:
    index = json.loads(INDEX.read_text())
    rows = [("op", "since", "cases", "types in its cases")]
    for name, spec in sorted(OPS.items()):
        entry = index.get(name, {"cases": 0, "types": ""})
        rows.append((name, f"13.{spec.since}", str(entry["cases"]), entry["types"]))
    width = max(map(len, OPS))
    lines = [f"{op:<{width}}  {since:<5}  {n:>5}  {types}".rstrip() for op, since, n, types in rows]
    tested = {element for entry in index.values() for element in entry["types"].split()}
    summary = (
        f"{len(OPS.keys() & index.keys())} of {len(OPS)} ops and "
        f"{len(SCALARS.keys() & tested)} of {len(SCALARS)} element types have test cases"
    )
    return "\n".join([*lines, "", summary])


def compare_with(path: str) -> tuple[str, bool]:
    """A report, and whether tilejit has every op that the file defines."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        found = _DEFINITION.findall(file.read(limits.FILE_BYTES))
    if not found:
        note = "expected Ops.td, from include/cuda_tile/Dialect/CudaTile/IR in NVIDIA/cuda-tile"
        raise ParseError("this file defines no Tile IR ops", Location(path), [note])
    defined = {OLD_NAMES.get(name, name) for name in found}
    missing, extra = sorted(defined - OPS.keys() - _STRUCTURE), sorted(OPS.keys() - defined)
    lines = [f"tilejit has {len(defined) - len(missing)} of the {len(defined)} ops in {path}"]
    for label, names in (("missing", missing), ("only in tilejit", extra)):
        if names:
            lines.append(f"{label}: {', '.join(names)}")
    return "\n".join(lines), not missing
