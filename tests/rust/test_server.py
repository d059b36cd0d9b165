"""The process that answers a Rust program's driver."""

import os
import socket
import subprocess
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("cuTile Rust needs Linux", allow_module_level=True)


def test_a_program_that_ends_during_a_request_gets_no_traceback():
    arena, size = os.memfd_create("arena"), 1 << 20
    os.ftruncate(arena, size)
    program, server = socket.socketpair()
    command = [sys.executable, "-m", "tilejit.rust.standin.server", arena, 1 << 45, size]
    with program, server, open(arena):
        program.sendall(b"allocate 16 1\n")
        program.shutdown(socket.SHUT_RD)  # so the reply fails before the server sees a hang-up
        done = subprocess.run(
            list(map(str, command)), stdin=server, pass_fds=[arena], capture_output=True, text=True
        )
    assert (done.returncode, done.stderr) == (0, "")
