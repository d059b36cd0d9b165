"""Reads the kernels of a `.rs` file, by building it against the `cutile` crate."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import NamedTuple

from tilejit.errors import LaunchError, Location, ParseError
from tilejit.ir.module import Module
from tilejit.ir.reader import parse
from tilejit.rust import toolchain
from tilejit.rust.locations import keep_own_frames
from tilejit.rust.translate.syntax import CRATE_VERSION, listed, string
from tilejit.system.files import locked

_COPY = "src/port.rs"
_RESULT = "std::result::Result<(), String>"
_MANIFEST = f"""\
[package]
name = "reader"
version = "0.0.0"
edition = "2024"

[dependencies]
cuda-async = "{CRATE_VERSION}"
cuda-core = "{CRATE_VERSION}"
cutile = "{CRATE_VERSION}"
cutile-compiler = "{CRATE_VERSION}"
cutile-ir = "{CRATE_VERSION}"

[profile.dev]
debug = false
incremental = false

[workspace]
"""
_MAIN = """\
#![allow(warnings)]
mod port;

fn main() {
    let thread = std::thread::Builder::new().stack_size(1 << 30); // the crate recurses deeply
    let failure = thread.spawn(|| port::tilejit_write_bytecode().err()).unwrap().join();
    if let Some(message) = failure.unwrap_or(Some(String::new())) {
        eprintln!("{message}");
        std::process::exit(1);
    }
}
"""
_COMPILE = """
    let source = {module}::__module_ast_self;
    let kernel = cutile::compile_api::KernelCompiler::new(source, "{module}", "{name}")
        .target("{gpu}")
        .bytecode_version(cutile_ir::bytecode::BytecodeVersion::V13_5)
        .generics(vec![{generics}])
        .strides(&[{strides}]);
    let bytecode = kernel.compile().and_then(|done| done.bytecode()).map_err(|e| e.to_string())?;
    std::fs::write("{number}.tilebc", bytecode).map_err(|e| e.to_string())?;
"""
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"', re.DOTALL)
_ITEM = re.compile(
    r"#\[\s*cutile(?:_macro)?::(?:module\b[^;{]*?\bmod\s+(?P<module>\w+)"
    r"|entry\b[^{]*?\bfn\s+(?P<name>\w+)\s*(?P<generics><[^(]*)?\((?P<parameters>[^()]*)\))",
    re.ASCII,
)
_TENSOR = re.compile(
    r"(\w+)\s*:\s*&?\s*(?:mut\s+)?(?:Tensor|MappedPartitionMut)\s*<[^,]*,\s*(\{[^}]*\}|\w+)"
)


class _Entry(NamedTuple):
    module: str
    name: str
    generics: str
    parameters: str
    line: int

    def strides(self) -> str:
        """Those of a contiguous tensor, of which the crate knows only the last."""
        given = []
        for name, shape in _TENSOR.findall(self.parameters):
            declared = re.search(rf"\b{re.escape(shape)}\s*:\s*\[i32;\s*(\d+)\]", self.generics)
            rank = int(declared[1]) if declared else len(re.findall(r"[^\s,{}\[\]][^,]*", shape))
            given.append(f'("{name}", &[{listed([-1] * (rank - 1) + [1] * bool(rank))}])')
        return listed(given)


def _entries(text: str) -> list[_Entry]:
    code = _COMMENT_OR_STRING.sub(lambda found: "\n" * found[0].count("\n"), text)
    entries, module = [], ""
    for item in _ITEM.finditer(code):
        module = item["module"] or module
        if item["name"] and module:
            line = code.count("\n", 0, item.start("name")) + 1
            entries.append(
                _Entry(module, item["name"], item["generics"] or "", item["parameters"], line)
            )
    return entries


def _chosen(entries: list[_Entry], entry: str | None, file: str) -> tuple[list[_Entry], list[str]]:
    """`entry` may give generic arguments, as in `add<f32, 128>`."""
    name, _, generics = (entry or "").removeprefix("@").partition("<")
    name = name.strip().removesuffix("::")
    chosen = [each for each in entries if not name or name in (each.name, f"{each.name}_entry")]
    if not chosen:
        problem = (
            f"there is no entry {name!r}"
            if entries
            else "it has no #[cutile::entry] in a #[cutile::module]"
        )
        notes = [f"its entries: {listed(each.name for each in entries)}"] * bool(entries)
        raise LaunchError(problem, Location(file), notes)
    for each in chosen:
        if each.generics and not generics:
            note = f"give them with its name, as in --entry '{each.name}<f32, 64>'"
            raise LaunchError(
                f"{each.name} needs generic arguments", Location(file, each.line), [note]
            )
    return chosen, re.findall(r"[-\w]+", generics)


def _failure(output: str, file: str) -> ParseError:
    """At the first place in the file that the compiler names."""
    text = re.sub(r"# \[__cutile_node_id = \d+\] ", "", output.replace(_COPY, file)).strip()
    place = re.search(rf"{re.escape(_COPY)}:(\d+):(\d+)", output)
    location = Location(file, int(place[1]), int(place[2])) if place else Location(file)
    lines = [
        line
        for line in text.splitlines()
        if not line.lstrip().startswith(("-->", "note: run with"))
    ]
    first, *rest = lines or ["the compiler stopped"]
    message = re.sub(r"^.*?\berror(\[\w+\])?: ", "", first)
    return ParseError(message, location, ["\n".join(rest[:20])] * bool(rest))


def read_rust(text: str, file: str, entry: str | None = None) -> Module:
    entries, generics = _chosen(_entries(text), entry, file)
    toolchain.require_linux()
    toolchain.find("cargo")
    variables = toolchain.build_variables() | {
        "CUDA_RUST_DEBUG": "line",
        "CARGO_TARGET_DIR": "target",
        "RUST_BACKTRACE": "0",
    }
    gpu = "sm_107" if "f8e5m3fnu" in text else "sm_100"  # the oldest that has its types
    steps = (
        _COMPILE.format(
            module=each.module, name=each.name, strides=each.strides(), number=number, gpu=gpu,
            generics=listed(f"{string(word)}.to_string()" for word in generics),
        )
        for number, each in enumerate(entries)
    )  # fmt: skip
    writer = f"pub fn tilejit_write_bytecode() -> {_RESULT} {{{''.join(steps)} Ok(()) }}"
    folder = Path(toolchain.folder(f"reader-{CRATE_VERSION}"))
    with locked(str(folder / "lock")):
        (folder / "src").mkdir(exist_ok=True)
        for name, contents in (
            ("Cargo.toml", _MANIFEST),
            ("src/main.rs", _MAIN),
            (_COPY, f"{text}\n{writer}\n"),
        ):
            (folder / name).write_text(contents, encoding="utf-8")
        if not (folder / "target").exists():
            print(
                "tilejit: building the cutile crate, once; it takes a few minutes", file=sys.stderr
            )
        done = toolchain.run(
            ["cargo", "run", "--quiet", "--color=never", "--message-format=short"],
            variables,
            cwd=str(folder),
        )
        if done.returncode:
            raise _failure(done.stderr, file)
        modules = [parse((folder / f"{n}.tilebc").read_bytes(), file) for n in range(len(entries))]
    module, *others = modules
    for other in others:
        module.functions += other.functions
        module.globals += [
            each for each in other.globals if each.name not in [g.name for g in module.globals]
        ]
    keep_own_frames(module, lambda name: file if name.endswith(_COPY) else None)
    for function, each in zip(module.entries, entries, strict=True):
        function.name = entry if entry and generics else each.name
        function.name_parameters(re.findall(r"(\w+)\s*:(?!:)", each.parameters))
    return module
