"""A module: functions, globals, and the source that they were read from."""

from __future__ import annotations

from typing import Any

from tilejit.ir.nodes import Function, Global
from tilejit.ir.printer import print_module


class Module:
    """A verified Tile IR module. `str(module)` is its text."""

    def __init__(self, name: str, file: str) -> None:
        self.name = name
        self.file = file
        self.producer: str | None = None
        self.functions: list[Function] = []
        self.globals: list[Global] = []
        self.source: str | bytes = ""  # what it was read from
        self.language = self.program = ""  # "rust" or "cpp" and the text, if tilejit compiled it
        self.state: Any = None  # the globals' memory, made at the first launch

    @property
    def entries(self) -> list[Function]:
        return [function for function in self.functions if function.is_entry]

    def __repr__(self) -> str:
        return f"<tilejit module @{self.name} from {self.file}>"

    def __str__(self) -> str:
        return self.text()

    def text(self, locations: bool = False, functions: list[Function] | None = None) -> str:
        """With `locations`, ops that came from a front end say from where."""
        functions = self.functions if functions is None else functions
        return print_module(self.name, self.producer, self.globals, functions, locations)
