"""Stands in for NVIDIA's assembler. It verifies the bytecode, and wraps it for `kernels.rs`.

Code is made at the launch, so an image that a program keeps on disk suits any CPU.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import tilejit
from tilejit.errors import TileJitError, diagnostic
from tilejit.ir.bytecode.tables import NEWEST_MINOR
from tilejit.ir.reader import load

_MAGIC = b"\x7fELFtilejit\0"  # the crate loads only what starts as an ELF file does


def main() -> int:
    parser = argparse.ArgumentParser("tilejit's assembler", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tilejit {tilejit.__version__}")
    parser.add_argument("--list-versions", action="store_true")
    for ignored in ("--gpu-name", "--opt-level", "-l"):
        parser.add_argument(ignored)
    parser.add_argument("-o", dest="output")
    parser.add_argument("input", nargs="?")
    given, _ = parser.parse_known_args()
    if given.list_versions:
        print(*(f"13.{minor}" for minor in range(1, NEWEST_MINOR + 1)), sep="\n")
        return 0
    if not (given.input and given.output):
        parser.error("it needs a file and -o")
    try:
        load(given.input)
    except TileJitError as error:
        print(diagnostic(error.message, error.location, error.notes), file=sys.stderr)
        return 1
    bytecode = Path(given.input).read_bytes()
    Path(given.output).write_bytes(_MAGIC + len(bytecode).to_bytes(8, "little") + bytecode)
    return 0


if __name__ == "__main__":
    sys.exit(main())
