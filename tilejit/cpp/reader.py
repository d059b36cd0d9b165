"""Compiles a `.cu` file's tile kernels, and gives them the names that their source does."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator

from tilejit import settings
from tilejit.cpp import nvrtc
from tilejit.cpp.host_code import HEADERS, PRELUDE, only_code, without_host_functions
from tilejit.errors import LaunchError, Location, ParseError
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.reader import parse
from tilejit.system.private import make_private_folder

_ERROR = re.compile(r"^(.*?)\((\d+)\): (?:catastrophic )?error[^:\n]*: (.*)$", re.MULTILINE)
_PLACE = re.compile(r"at line (\d+) of (.*)$", re.MULTILINE)
_PLACEHOLDER = "__$dummy_kernel"  # which NVRTC puts in a module that has no other
_MOST_LINES_SHOWN = 12


@contextlib.contextmanager
def _folder_for_headers() -> Iterator[str]:
    """NVRTC unpacks 26 MB of them."""
    with contextlib.ExitStack() as stack:
        try:
            folder = make_private_folder(os.path.join(settings.cache_dir(), "cpp", nvrtc.version()))
        except OSError:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
        yield folder


def _failure(log: str, file: str) -> ParseError:
    """At the first error, or at the line of the user's that led to it inside a header."""
    if not (error := _ERROR.search(log)):
        return ParseError(f"NVRTC cannot compile this: {log.strip()[:2000]}", Location(file))
    rest = _ERROR.split(log[error.end() :])[0]
    places = [(error[1], error[2]), *((name.strip(), line) for line, name in _PLACE.findall(rest))]
    own = (
        place
        for place in places
        if place[0] == file or (os.path.isfile(place[0]) and settings.cache_dir() not in place[0])
    )
    name, line = next(own, (file, "0"))
    context = rest.partition("^\n")[2].partition("detected in the compilation")[0].splitlines()[:-1]
    details = [each.strip() for each in context if each.strip()]
    return ParseError(error[3], Location(name, int(line)), details[:_MOST_LINES_SHOWN])


def _compile(text: str, file: str, expression: str | None, mode: str) -> tuple[bytes, str]:
    """The bytecode, and the expression's symbol if the mode tells it."""
    with _folder_for_headers() as folder, nvrtc.program(text, file, HEADERS) as program:
        options = [mode, "-std=c++20", "-lineinfo", f"--use-bundled-headers={folder}"]
        options += (
            f"--pre-include={PRELUDE}",
            f"--include-path={os.path.dirname(os.path.abspath(file))}",
        )
        if not program.compile(options, expression):
            raise _failure(
                program.output("ProgramLog").rstrip(b"\0").decode(errors="replace"), file
            )
        return program.output("TileIR"), program.symbol(expression) if expression else ""


def _plain_name(symbol: str) -> str:
    """Of a mangled one: without its namespaces and its types."""
    name, is_nested, rest = symbol, symbol.startswith("_ZN"), re.sub(r"^_ZN?L?", "", symbol)
    while symbol.startswith("_Z") and (length := re.match(r"\d+", rest)):
        name, rest = rest[length.end() :][: int(length[0])], rest[length.end() + int(length[0]) :]
        if not is_nested:
            break
    return name


def _as_given(place: Location, file: str) -> Location:
    """NVRTC makes the path absolute, and puts a line of its own header first."""
    while place.caller and not os.path.isfile(place.file):
        place = place.caller
    name = file if os.path.abspath(place.file) == os.path.abspath(file) else place.file
    return place._replace(file=name, caller=place.caller and _as_given(place.caller, file))


def _parameter_names(function: Function, name: str) -> list[str]:
    lines = linecache.getlines(function.location.file)[max(function.location.line - 1, 0) :]
    found = re.search(rf"\b{re.escape(name)}\s*\(([^(){{}}]*)\)", only_code("".join(lines)))
    declarations = re.sub(r"<[^<>]*>|=[^,]*", "", found[1]).split(",") if found else []
    return [words[-1] for each in declarations if (words := re.findall(r"\w+", each))]


def read_cpp(text: str, file: str, entry: str | None = None) -> Module:
    if "\0" in text:
        raise ParseError("this is not text: it has a zero byte", Location(file))
    expression = entry if entry and "<" in entry else None
    text = without_host_functions(text)
    bytecode, _ = _compile(text, file, expression, "--tile-only")
    module = parse(bytecode, file) if bytecode else Module("", file)
    module.functions = [each for each in module.functions if each.name != _PLACEHOLDER]
    if not module.entries:
        note = "a template needs its arguments, as in --entry 'add<float, 64>'"
        raise LaunchError("it has no __tile_global__ function to launch", Location(file), [note])
    names = {function: _plain_name(function.name) for function in module.entries}
    for function in module.functions:
        function.location = _as_given(function.location, file)
        for op in function.body.walk():
            op.location = _as_given(op.location, file)
    counts = Counter(names.values())
    if expression:
        wanted = expression.partition("<")[0].rpartition(":")[2].strip()
        symbol = _compile(text, file, expression, "--enable-tile")[1] if counts[wanted] > 1 else ""
    for function, name in names.items():
        function.name_parameters(_parameter_names(function, name))
        if expression and name == wanted and symbol in ("", function.name):
            function.name = expression
        elif counts[name] == 1:
            function.name = name
    return module
