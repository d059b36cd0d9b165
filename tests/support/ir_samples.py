"""Tile IR for the tests of the readers, and a form of a module that ignores its names."""

import functools
import os
import re
from pathlib import Path

import tilejit
from optests.op_cases import load_cases
from tests.support import ROOT

CORPUS = Path(os.environ.get("TILEJIT_TEST_CORPUS") or ROOT.parent / "shared" / "tileir-tests")

# The forms that the op cases, which must run, have no use for.
RARE_FORMS = """
global private constant @table alignment = 128 <i16: [1, -2]> : tile<2xi16>
entry @rare(%p: tile<ptr<f32, #cuda_tile.ptr_attr<unicast>>>, %q: tile<ptr<f32>>, %n: tile<i32>)
    optimization_hints=<sm_100 = {num_cta_in_cga = 2, occupancy = 4}> {
  %flags = constant <i1: [true, false, false, true]> : tile<4xi1>
  %thirds = constant <tf32: [0.333, -1.5]> : tile<2xtf32>
  %lanes = iota : tile<4xi32>
  %a = assume div_by<16, every 2 along 0>, %lanes : tile<4xi32>
  %b = assume bounded<-5, ?>, %a : tile<4xi32>
  %c = assume same_elements<[1]>, %b : tile<4xi32>
  %v, %t = load_ptr_tko acquire sys %q
      optimization_hints=<sm_100 = {allow_tma = false, latency = 3}>
      : tile<ptr<f32>> -> tile<f32>, token
}
"""


def entry(body, parameters=""):
    return f"entry @k({parameters}) {{\n{body}\n}}\n"


def _forms(module):
    """What tells one op's encoding from another's."""
    for function in module.functions:
        for op in function.body.walk():
            choices = [value for value in op.attrs.values() if isinstance(value, bool | str)]
            yield op.name, *choices, *map(len, op.operands.values())
            for result in op.results:
                yield op.name == "constant", re.sub(r"\d+x", "", str(result.type))


@functools.cache
def sample_modules():
    """Modules that between them hold each form of op that the op cases and examples do."""
    examples = [path.read_text() for path in sorted(ROOT.glob("examples/*.mlir"))]
    modules, seen = [], set()
    for text in dict.fromkeys([RARE_FORMS, *examples, *(c.text for c in load_cases())]):
        module = tilejit.parse(text, "sample.py")
        if not seen.issuperset(forms := set(_forms(module))):
            modules.append(module)
            seen |= forms
    return modules


def corpus_inputs():
    """A name and the text of each input among Tile IR's own tests."""
    for path in sorted(CORPUS.glob("*/*.mlir")):
        for number, text in enumerate(re.split(r"(?m)^\s*// -----.*$", path.read_text())):
            if re.sub(r"//.*", "", text).strip():
                yield f"{path.name}#{number}", text


def nameless(module):
    """The module's text with its values numbered, and without its first line."""
    numbers = {}
    body = str(module).partition("\n")[2]
    return re.sub(
        r'"(?:[^"\\]|\\.)*"|(%[\w$.-]+)|\bentry|\btesting\$func',
        lambda found: _renamed(found, numbers),
        body,
    )


def _renamed(found, numbers):
    if found[1]:
        return f"%{numbers.setdefault(found[1], len(numbers))}"
    if not found[0].startswith('"'):
        numbers.clear()
    return found[0]
