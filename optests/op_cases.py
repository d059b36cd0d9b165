"""Turns the TOML files in this folder into kernels. README.md describes the format.

To run a case some other way: compile `case.text`, launch it `case.launches` times over
`case.grid` with `args = case.arguments()`, and call `case.check(args, printed, error)`.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
import string
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mpmath
import numpy as np

from optests.op_values import INTS, from_memory, limits_of, same_numbers, to_memory
from tilejit.ir.table import OPS

LANES = 64  # a list with no shape is repeated to this length, to fill several vectors
GROUPS = {
    "ints": ["i8", "i16", "i32", "i64"],
    "floats": ["f16", "bf16", "f32", "f64"],
    "narrow": ["tf32", "f8E4M3FN", "f8E5M2", "f8E5M3FNU", "f4E2M1FN"],
}
_SETTINGS = ("types", "each", "any", "globals", "grid", "launches", "prints", "fails", "ulps")
_MULTICAST = "#cuda_tile.ptr_attr<multicast>"
_DATA = re.compile(r"(?:(?:\[([\d,]*)\])?(\w+)? ?([:=]) )?(.*)", re.DOTALL)


class Data(NamedTuple):
    shape: tuple[int, ...]
    element: str
    values: np.ndarray

    @property
    def type(self) -> str:
        return f"tile<{'x'.join([*map(str, self.shape), self.element])}>"


class Parameter(NamedTuple):
    label: str
    element: str
    before: np.ndarray | int | float
    after: np.ndarray | None = None


def _precisely(function: str, *arrays: np.ndarray) -> np.ndarray:
    with mpmath.workprec(200):
        return np.vectorize(lambda *xs: float(getattr(mpmath, function)(*xs)))(*arrays)


def _words(values: str | list[str]) -> list[str]:
    words = values.split() if isinstance(values, str) else values
    return [member for word in words for member in GROUPS.get(word, [word])]


def _choices(table: dict[str, Any]) -> Iterator[dict[str, str]]:
    for values in itertools.product(*map(_words, table.values())):
        yield dict(zip(table, values, strict=True))


class Case:
    def __init__(self, name: str, table: dict[str, Any], choice: dict[str, str]) -> None:
        self.name = "-".join([name, *choice.values()]).replace(" ", "_")
        self.grid = (*table.get("grid", ()), 1, 1, 1)[:3]
        self.launches = table.get("launches", 1)
        self.prints = table.get("prints")
        self.fails = table.get("fails")
        self.parameters: list[Parameter] = []
        self._ulps = table.get("ulps", 0)
        self._names = {"T": "i32", "multicast": _MULTICAST, **choice}
        self._arrays: dict[str, np.ndarray] = {}
        self._pointees: dict[str, str] = {}
        self._signature: list[str] = []
        self._lines: list[tuple[str, bool]] = []  # each with whether the case itself wrote it
        for key, value in table.items():
            if key not in _SETTINGS:
                used = {k: v for k, v in table.get("any", {}).items() if f"${k}" in key}
                for names in _choices(used):
                    if self._names["T"] not in names.values():
                        self._names |= names
                        self._add(key, value)
        used_numbers = re.findall(r"%c(m?\d+)\b", "".join(line for line, _ in self._lines))
        head = [
            "cuda_tile.module @case {",
            *self._fill(table.get("globals", "")).splitlines(),
            f"entry @main({', '.join(self._signature)}) {{",
            *(f"%c{n} = constant <i32: {n.replace('m', '-')}> : tile<i32>"
              for n in sorted(set(used_numbers))),
        ]  # fmt: skip
        self.text = "\n".join([*head, *(line for line, _ in self._lines), "}", "}", ""])
        self.own_lines = {n for n, (_, own) in enumerate(self._lines, len(head) + 1) if own}

    def arguments(self) -> list[Any]:
        """Fresh arguments: a flat array for each pointer and a number for each scalar."""
        return [p.before if p.after is None else np.copy(p.before) for p in self.parameters]

    def check(self, arguments: list[Any], printed: str = "", error: str | None = None) -> None:
        """`error` is the message with which the kernel failed, if it did."""
        if self.prints is not None or not self.fails:
            assert printed == (self.prints or ""), f"printed {printed!r}, not {self.prints!r}"
        if self.fails:
            assert self.fails in (error or ""), f"expected {self.fails!r}, but got {error!r}"
            return
        assert error is None, error
        for (label, element, _, after), argument in zip(self.parameters, arguments, strict=True):
            if after is not None:
                found, wanted = from_memory(argument, element), from_memory(after, element)
                right = same_numbers(found, wanted)
                if self._ulps and element not in INTS:
                    signed = f"i{after.itemsize}"
                    distance = argument.view(signed).astype(object) - after.view(signed)
                    right |= abs(distance) <= self._ulps
                wrong = np.flatnonzero(~right)[:8]
                assert right.all(), (
                    f"{label}: elements {wrong.tolist()} are {found[wrong].tolist()}, "
                    f"expected {wanted[wrong].tolist()}"
                )

    def _fill(self, text: str) -> str:
        return string.Template(text).substitute(self._names)

    def _emit(self, text: str, own: bool = False) -> None:
        self._lines += [(line, own) for line in self._fill(text).strip().splitlines()]

    def _data(self, text: str, repeat: bool = True) -> Data:
        sizes, element, form, body = _DATA.fullmatch(self._fill(text)).groups()
        element = element or self._names["T"]
        scope = {**vars(np), "precisely": _precisely, **limits_of(element), **self._arrays}
        if form == "=":
            values = np.ravel(eval(body, scope))
        else:
            words = ("-0.0" if word == "-0" else word for word in body.split())
            values = np.array([eval(word, scope) for word in words], object)
        if sizes is None:
            assert not repeat or values.size <= LANES
            shape = (LANES if repeat else values.size,)
        else:
            shape = tuple(int(size) for size in sizes.split(",") if size)
            assert values.size in (1, math.prod(shape)), f"{self.name}: {text} has a wrong size"
        return Data(shape, element, np.resize(values, shape))

    def _add(self, key: str, value: str) -> None:
        kind, _, name = key.partition(" ")
        if key == "ir":
            self._emit(value, own=True)
        elif kind in ("memory", "multicast", "after", "view", "pointers"):
            getattr(self, f"_{kind}")(name, value)
        elif key.isidentifier():
            self._input(key, self._data(value))
        elif key.startswith("%"):
            self._output(key[1:], key, self._data(value))
        else:
            self._op(key, self._data(value) if value else None)

    def _remember(self, name: str, data: Data) -> None:
        self._arrays[name] = data.values.astype(object if data.element in INTS else np.float64)
        self._names[name] = data.type

    def _buffer(self, name: str, label: str, element: str, before: Any, after: Any) -> None:
        self._signature.append(f"%{name}: tile<ptr<{element}>>")
        self.parameters.append(Parameter(label, element, before, after))
        self._pointees[name] = element

    def _memory(self, name: str, text: str) -> None:
        data = self._data(text, repeat=False)
        stored = to_memory(data.values, data.element)
        self._buffer(name, f"memory {name}", data.element, stored, stored)
        self._remember(name, data)
        self._names[name] = f"tile<ptr<{data.element}>>"

    def _multicast(self, name: str, text: str) -> None:
        self._memory(name, text)
        self._names[name] = f"tile<ptr<{self._pointees[name]}, {_MULTICAST}>>"
        self._signature[-1] = f"%{name}: {self._names[name]}"

    def _after(self, names: str, text: str) -> None:
        data = self._data(text, repeat=False)
        after = to_memory(data.values, data.element)
        for name in names.split():
            position = [p.label for p in self.parameters].index(f"memory {name}")
            self.parameters[position] = self.parameters[position]._replace(after=after)

    def _view(self, name: str, text: str, own: bool = True) -> None:
        base, type = self._fill(text).split(" ", 1)
        tensor, sizes, strides = re.search(
            r"(tensor_view<((?:\d+x)+)\w+, strides=(\[.*?\])(?:, #.*?>)?>)", type
        ).groups()
        shape = sizes[:-1].replace("x", ", ")
        self._names[name] = type
        self._emit(
            f"%{name}_tensor = make_tensor_view %{base}, shape = [{shape}], strides = {strides}"
            f" : {tensor}\n%{name} = make_{type.split('<')[0]} %{name}_tensor : {type}",
            own,
        )

    def _pointers(self, name: str, text: str) -> None:
        base, *offsets = text.split()
        size, pointer = len(offsets), f"ptr<{self._pointees[base]}>"
        type = self._names[name] = f"tile<{size}x{pointer}>"
        self._emit(f"""
%{name}_one = reshape %{base} : tile<{pointer}> -> tile<1x{pointer}>
%{name}_all = broadcast %{name}_one : tile<1x{pointer}> -> {type}
%{name}_by = constant <i64: [{", ".join(offsets)}]> : tile<{size}xi64>
%{name} = offset %{name}_all, %{name}_by : {type}, tile<{size}xi64> -> {type}""")

    def _flat_view(self, name: str, data: Data) -> tuple[str, str]:
        flat = f"{data.values.size}x{data.element}"
        view = f"partition_view<tile=({data.values.size}), tensor_view<{flat}, strides=[1]>>"
        self._view(f"{name}_view", f"{name}_data {view}", own=False)
        return f"tile<{flat}>", view

    def _input(self, name: str, data: Data) -> None:
        self._remember(name, data)
        if not data.shape:
            self._signature.append(f"%{name}: {data.type}")
            self.parameters.append(Parameter(name, data.element, self._arrays[name].item()))
            return
        stored = to_memory(data.values, data.element)
        self._buffer(f"{name}_data", f"input {name}", data.element, stored, stored)
        flat, view = self._flat_view(name, data)
        self._emit(f"""
%{name}_flat, %{name}_t = load_view_tko weak %{name}_view[%c0] : {view}, tile<i32> -> {flat}, token
%{name} = reshape %{name}_flat : {flat} -> {data.type}""")

    def _output(self, name: str, label: str, data: Data) -> None:
        after = to_memory(data.values, data.element, exact=not self._ulps)
        # Every element starts out wrong, so one that is never stored cannot pass.
        before = (after.view(np.uint8) ^ 0x55).view(after.dtype)
        out = f"{name}_out"
        self._buffer(f"{out}_data", label, data.element, before, after)
        flat, view = self._flat_view(out, data)
        self._emit(f"""
%{out} = reshape %{name} : {data.type} -> {flat}
%{out}_done = store_view_tko weak %{out}, %{out}_view[%c0] : {flat}, {view}, tile<i32> -> token""")

    def _op(self, text: str, expected: Data | None) -> None:
        spec, name = OPS[text.split()[0]], f"r{len(self._lines)}"
        self._names["out"] = expected.type if expected else ""
        if " : " not in text:
            first = re.search(r"%(\w+)", text)
            text += f" : ${first[1]} -> $out" if "->" in spec.syntax else " : $out"
        results = [f"%{name}", f"%{name}_token"][: len(spec.results)]
        self._emit(f"{', '.join(results)} = {text}" if results else text, own=True)
        if expected:
            self._output(name, self._fill(text), expected)


@functools.cache
def load_cases() -> list[Case]:
    cases = []
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        for name, table in tomllib.loads(path.read_text()).items():
            each = ({"T": table["types"]} if "types" in table else {}) | table.get("each", {})
            cases += [Case(f"{path.stem}-{name}", table, choice) for choice in _choices(each)]
    return cases
