"""Leaves only the user's own calls in the places that the crate records."""

from __future__ import annotations

from collections.abc import Callable

from tilejit.errors import Location
from tilejit.ir.module import Module


def keep_own_frames(module: Module, rename: Callable[[str], str | None]) -> None:
    """`rename` gives a file's name for messages, or None if it is not the user's."""
    for function in module.functions:
        entry = function.location

        def own(place: Location | None, entry: Location = entry) -> Location | None:
            while place and not rename(place.file):
                place = place.caller
            if not place:
                return None
            caller = place.caller  # the last is the wrapper that the crate puts round an entry
            is_wrapper = caller and not caller.caller and caller[:2] == entry[:2]
            return place._replace(
                file=rename(place.file) or "", caller=None if is_wrapper else own(caller)
            )

        function.location = own(entry) or Location(module.file)
        for op in function.body.walk():
            op.location = own(op.location) or function.location
