"""`tilejit exec --pdb`: Python's own debugger, which steps over tilejit itself."""

from __future__ import annotations

import pdb
from typing import Any

from tilejit.debug.stepping.source import NEXT_LINE


def _is_ours(frame: Any) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("tilejit.")


class Debugger(pdb.Pdb):
    def stop_here(self, frame: Any) -> bool:
        """Never in tilejit or in what that calls, unless it is a kernel's frame."""
        caller = frame
        while caller and NEXT_LINE not in caller.f_globals:
            if _is_ours(caller) and caller.f_globals is not globals():
                return False
            caller = caller.f_back
        return super().stop_here(frame)

    def get_stack(self, f: Any, t: Any) -> Any:
        """So that `up` goes from a helper to its kernel, and from there to the launch."""
        stack, index = super().get_stack(f, t)
        kept = [n for n, (frame, _) in enumerate(stack) if n == index or not _is_ours(frame)]
        return [stack[n] for n in kept], kept.index(index) if kept else index


def main() -> None:
    pdb.Pdb = Debugger  # type: ignore[misc]
    pdb.main()
