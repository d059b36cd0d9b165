"""Answers the driver's requests. Each is a line of words, and its reply is a line of numbers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

from tilejit.errors import KernelError, TileJitError, diagnostic
from tilejit.gpu import device, memory
from tilejit.gpu.cuda_python import calls
from tilejit.gpu.streams import new_handle
from tilejit.ir.module import Module
from tilejit.ir.reader import parse
from tilejit.rust.locations import keep_own_frames
from tilejit.rust.standin.launcher import Launcher

_INVALID_IMAGE, _NOT_FOUND, _ILLEGAL_ADDRESS, _ASSERT, _LAUNCH_FAILED = 200, 500, 700, 710, 719
_INSIDE_THE_CRATE = "/_core.rs", "/_tileir.rs"
_modules: dict[int, Module] = {}
_functions: dict[int, Launcher] = {}


def _check(address: str, size: str) -> None:
    start, length = memory.find(int(address)) or (0, 0)
    if int(size) and int(address) + int(size) > start + length:
        raise calls.Refusal(calls.INVALID_VALUE)


def _load(bytecode: str = "") -> list[int]:
    _modules[handle := new_handle()] = module = parse(bytes.fromhex(bytecode), "<cuTile Rust>")
    keep_own_frames(module, lambda name: None if name.endswith(_INSIDE_THE_CRATE) else name)
    return [handle]


def _unload(handle: str) -> None:
    module = _modules.pop(int(handle), None)
    for function in [n for n, each in list(_functions.items()) if each.kernel.module is module]:
        del _functions[function]


def _function(handle: str, name: str = "") -> list[int]:
    """Its handle, and the size of each parameter."""
    if not (module := _modules.get(int(handle))):
        raise calls.Refusal(calls.INVALID_HANDLE)
    name = bytes.fromhex(name).decode(errors="replace")
    if name not in [entry.name for entry in module.entries]:
        raise calls.Refusal(_NOT_FOUND)
    _functions[function := new_handle()] = launcher = Launcher(module, name)
    return [function, *(each.element.bytes for each in launcher.kernel.function.body.args)]


def _launch(function: str, *words: str) -> None:
    if not (launcher := _functions.get(int(function))):
        raise calls.Refusal(calls.INVALID_HANDLE)
    launcher.launch(*map(int, words))


_HANDLERS: dict[str, Callable[..., Iterable[int] | None]] = {
    "name": device.NAME.encode,
    "attribute": lambda number: [device.attribute(int(number))],
    "free_and_total": memory.free_and_total,
    "allocate": lambda size, side: [calls.allocate(int(size), on_device=side == "1")],
    "free": calls.free,
    "check": _check,
    "load": _load,
    "unload": _unload,
    "function": _function,
    "launch": _launch,
}


def _status(request: str, error: TileJitError) -> int:
    if request != "launch":
        return _INVALID_IMAGE
    if not isinstance(error, KernelError):
        return _LAUNCH_FAILED
    return _ASSERT if error.message.startswith("assertion") else _ILLEGAL_ADDRESS


def answer(line: str) -> str:
    request, *words = line.split()
    try:
        return " ".join(map(str, [calls.SUCCESS, *(_HANDLERS[request](*words) or ())]))
    except calls.Refusal as refusal:
        return str(refusal.args[0])
    except TileJitError as error:  # a status is all that the program can get
        print(diagnostic(error.message, error.location, error.notes), file=sys.stderr, flush=True)
        return str(_status(request, error))
