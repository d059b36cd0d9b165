"""`tilejit.trace`: one HTML page that shows which elements each block read and wrote."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from importlib import resources

from tilejit import settings
from tilejit.debug.recording import Trace
from tilejit.system import files


def page(recorded: Trace) -> str:
    data = {"launches": recorded.launches, "leftOut": recorded.left_out}
    # With no "<" in it, no name or source line can end the script element that holds the data.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    template = resources.files("tilejit.debug").joinpath("trace.html").read_text("utf-8")
    return template.replace("TRACE_DATA", text)


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record the launches inside the `with`, on any thread, and write them to `path` as a page.

    They run on the interpreter. The page is written even if one fails or is interrupted.
    """
    target = os.fspath(path)
    files.check_output(target)
    if target != "-":
        target = os.path.join(os.getcwd(), target)  # the traced code may change folder
    recorded = Trace()
    settings.traces += (recorded,)
    try:
        yield
    finally:
        settings.traces = tuple(other for other in settings.traces if other is not recorded)
        files.write_text(target, page(recorded))
