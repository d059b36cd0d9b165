"""Cuts a long function of LLVM IR into short ones, so that compile time follows its length.

LLVM's register allocator and its analysis of loops take time that grows with the square of a
function. Each piece has one entry, and returns a number that says where to go on. The values that
pass between pieces lie in one frame. The builder writes no phi nodes, so no edge carries a value.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_NAME = re.compile(r"%[\w.]+")
_LABEL_USE = re.compile(r"label (%[\w.]+)")
_FRAME, _RETURN = "%outlined.frame", "%outlined.return"


class Listing(NamedTuple):
    """A function that returns nothing."""

    name: str
    parameters: list[str]
    prologue: list[str]  # each defines a value that never changes, or sets a variable
    lines: list[str]
    types: dict[str, str]  # of parameters, stack slots and the values that `lines` define
    variables: dict[str, str]  # the slots whose addresses go nowhere, each with what it holds
    longest: int  # lines in a loop or a branch that is left whole


def _is_label(line: str) -> bool:
    return not line.startswith(" ")


def _defined(line: str) -> str | None:
    return line[2 : line.index(" ", 2)] if line.startswith("  %") else None


def _pieces(lines: list[str], longest: int) -> Iterator[range]:
    """Runs of lines that are entered only at the top, and that cut no short loop or branch."""
    places = {f"%{line[:-1]}": n for n, line in enumerate(lines) if _is_label(line)}
    spans = {label: [n, n] for label, n in places.items()}
    for n, line in enumerate(lines):
        for label in _LABEL_USE.findall(line):
            spans[label] = [min(spans[label][0], n), max(spans[label][1], n)]
    outer: list[int] = []  # the labels that stay in the function itself

    def stays(first: int, last: int) -> bool:
        return last - first > longest or bisect.bisect(outer, first) < bisect.bisect(outer, last)

    while staying := [label for label, span in spans.items() if stays(*span)]:
        outer = sorted([*outer, *(places[label] for label in staying)])
        for label in staying:
            del spans[label]
    changes = [0] * (len(lines) + 1)
    for first, last in spans.values():
        changes[first + 1] += 1
        changes[last + 1] -= 1
    open_spans = list(itertools.accumulate(changes))
    for label, end in itertools.pairwise([-1, *outer, len(lines)]):
        start = block = label + 1
        for n in range(start, end):
            block = n if _is_label(lines[n]) else block
            # LLVM's schedulers take the square of a basic block, which the frame makes longer.
            is_long = n - start >= longest // 3 or n - block >= longest // 12
            if is_long and not open_spans[n] and not _is_label(lines[n]):
                yield range(start, n)
                start = block = n
        if end - start >= longest // 30:
            yield range(start, end)


class _Outliner:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.lines = [line for line in listing.lines if not line.startswith("  ;")]
        self.frame_type = f"%{listing.name}.frame"
        self.fixed = {name: line for line in listing.prologue if (name := _defined(line))}
        self.owner: list[range | None] = [None] * len(self.lines)  # None: the function itself
        for lines in _pieces(self.lines, listing.longest):
            self.owner[lines.start : lines.stop] = [lines] * len(lines)
        self.home = {
            _defined(line): piece for line, piece in zip(self.lines, self.owner, strict=True)
        }
        self.needs: dict[range | None, dict[str, None]] = defaultdict(dict)
        for line, piece in zip(self.lines, self.owner, strict=True):
            self._note_needs(line, piece)
        for line in listing.prologue:
            if not _defined(line):
                self._note_needs(line, None)
        users = defaultdict(list)
        for piece, names in self.needs.items():
            for name in names:
                users[name].append(piece)
        # A variable that only one piece uses is that piece's own.
        shared = (n for n in users if n not in listing.variables or len(users[n]) > 1)
        in_frame = (n for n in shared if n in listing.types and users[n] != [self.home.get(n)])
        self.fields = {name: number for number, name in enumerate(in_frame)}

    def _note_needs(self, line: str, piece: range | None) -> None:
        """Each value comes after those that its own definition needs."""
        for name in _NAME.findall(line):
            if name in self.needs[piece]:
                continue
            if name in self.fixed and name not in self.listing.types:
                self._note_needs(self.fixed[name].partition(" = ")[2], piece)
                self.needs[piece][name] = None
            elif name in self.listing.types and (
                name in self.fixed or self.home.get(name) is not piece
            ):
                self.needs[piece][name] = None

    def _address(self, pointer: str, name: str) -> str:
        field = f"{self.frame_type}, ptr {_FRAME}, i32 0, i32 {self.fields[name]}"
        return f"  {pointer} = getelementptr {field}"

    def _saved(self, name: str | None) -> list[str]:
        if name not in self.fields:
            return []
        value = f"{self.listing.types[name]} {name}"
        return [self._address(f"{name}.to", name), f"  store {value}, ptr {name}.to"]

    def _fetched(self, name: str, new: str) -> list[str]:
        if name not in self.fields:
            return [self.fixed[name]]
        if name in self.listing.variables:
            return [self._address(new, name)]
        load = f"  {new} = load {self.listing.types[name]}, ptr {new}.from"
        return [self._address(f"{new}.from", name), load]

    def _piece(self, piece: range, name: str) -> tuple[list[str], list[str]]:
        """Its body, and the lines that call it."""
        body = [line for each in self.needs[piece] for line in self._fetched(each, each)]
        for line in self.lines[piece.start : piece.stop]:
            body += [line.replace("ret void", f"br label {_RETURN}"), *self._saved(_defined(line))]
        onward = f"%outlined.{piece.start}"
        ends_a_block = piece.stop == len(self.lines) or _is_label(self.lines[piece.stop])
        body += [] if ends_a_block else [f"  br label {onward}"]
        own = {f"%{line[:-1]}" for line in body if _is_label(line)}
        used = (label for line in body for label in _LABEL_USE.findall(line))
        exits = list(dict.fromkeys(label for label in used if label not in own))
        body += (f"{label[1:]}:\n  ret i32 {number}" for number, label in enumerate(exits))
        cases = " ".join(f"i32 {n}, label {label}" for n, label in enumerate(exits))
        return body, [
            f"  {onward}.exit = call i32 @{name}(ptr {_FRAME})",
            f"  switch i32 {onward}.exit, label {_RETURN} [{cases}]",
            *([] if ends_a_block else [f"{onward[1:]}:"]),
        ]

    def _own_line(self, number: int) -> list[str]:
        """What a piece defines is fetched at each use, as it may have changed in a loop."""
        line, before = self.lines[number], []
        names = {n for n in _NAME.findall(line) if self.home.get(n) is not None}
        for name in sorted(names):
            before += self._fetched(name, f"{name}.at{number}")
        line = _NAME.sub(lambda found: found[0] + f".at{number}" * (found[0] in names), line)
        return [*before, line, *self._saved(_defined(line))]

    def functions(self) -> tuple[str, list[str], dict[str, list[str]]]:
        listing = self.listing
        bodies: dict[str, list[str]] = {}
        lines = [f"  {_FRAME} = alloca {self.frame_type}"]
        for line in listing.prologue:
            name = _defined(line)
            if name in listing.variables:
                lines += self._fetched(name, name) if name in self.needs[None] else []
            else:
                lines += [line, *self._saved(name)]
        lines += (line for name in listing.parameters for line in self._saved(name))
        for number, piece in enumerate(self.owner):
            if piece is None:
                lines += self._own_line(number)
            elif number == piece.start:
                name = f"{listing.name}.part{len(bodies)}"
                bodies[name], call = self._piece(piece, name)
                lines += call
        fields = (listing.variables.get(name) or listing.types[name] for name in self.fields)
        frame = f"{self.frame_type} = type {{{', '.join(fields)}}}"
        return frame, [*lines, f"{_RETURN[1:]}:", "  ret void"], bodies


def outlined(listing: Listing, header: str, attributes: str) -> str:
    """The text of the function and of its pieces."""
    frame, lines, bodies = _Outliner(listing).functions()
    functions = {header: lines} | {
        f"define internal i32 @{name}(ptr {_FRAME}) noinline": body for name, body in bodies.items()
    }
    texts = (
        "\n".join([f"\n{head}{attributes} {{", "entry:", *body, "}"])
        for head, body in functions.items()
    )
    return "\n".join([frame, *texts])
