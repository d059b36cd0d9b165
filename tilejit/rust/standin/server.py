"""The process that answers a Rust program's driver. `channel.rs` starts it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import threading

from tilejit import settings
from tilejit.gpu import memory
from tilejit.rust.standin.requests import answer
from tilejit.system.memory import SharedArena


def _end_with(program: socket.socket) -> None:
    """Even in the middle of a kernel that would never end."""
    hang_up = select.poll()
    hang_up.register(program, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the program's to act on
    settings.imitates_gpu = True
    memory.new_pages = SharedArena(*map(int, sys.argv[1:])).pages
    program = socket.socket(fileno=0)
    threading.Thread(target=_end_with, args=[program], daemon=True).start()
    with contextlib.suppress(ConnectionError):  # it may exit while one of its threads is asking
        for request in program.makefile(encoding="ascii"):
            program.sendall(f"{answer(request)}\n".encode())


if __name__ == "__main__":
    main()
