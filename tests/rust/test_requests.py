"""The Python side of the stand-in driver, asked as the Rust side asks it."""

import ctypes
import struct

import numpy as np
import pytest

from tests.support.cli import copying
from tilejit.rust.standin.requests import answer

INVALID_VALUE, INVALID_IMAGE, NOT_FOUND, ILLEGAL_ADDRESS = 1, 200, 500, 700


def ask(*words):
    return list(map(int, answer(" ".join(map(str, words))).split()))


def floats(count):
    status, address = ask("allocate", 4 * count, 1)
    assert status == 0
    return address, np.frombuffer((ctypes.c_float * count).from_address(address), np.float32)


@pytest.fixture
def copy():
    _, module = ask("load", copying(size="?").encode().hex())
    assert ask("function", module, b"other".hex()) == [NOT_FOUND]
    _, function, *sizes = ask("function", module, b"copy".hex())
    assert sizes == [8, 8, 4]
    yield function
    ask("unload", module)


def test_a_launch_and_its_repeat_on_other_memory(copy):
    for first in (0, 100):
        (x, source), (out, target) = floats(10), floats(10)
        assert np.isnan(target).all()
        source[:] = np.arange(10) + first
        assert ask("launch", copy, 3, 1, 1, x + 4, out, 9) == [0]
        np.testing.assert_array_equal(target, [*source[1:], np.nan])


def test_an_access_must_stay_inside_a_live_allocation(copy, capsys):
    (x, _), (out, _) = floats(10), floats(12)
    assert ask("launch", copy, 3, 1, 1, x, out, 11) == [ILLEGAL_ADDRESS]
    assert (
        "reads element 10 of array argument 1; valid elements are 0 to 9" in capsys.readouterr().err
    )
    assert ask("free", out) == [0]
    assert ask("launch", copy, 1, 1, 1, x, out, 4) == [ILLEGAL_ADDRESS]
    assert "argument 2 (which was freed" in capsys.readouterr().err
    assert ask("free", out) == [INVALID_VALUE]


def test_ranges_for_copies():
    address, _ = floats(10)
    assert [ask("check", address + 8, size) for size in (32, 33)] == [[0], [INVALID_VALUE]]


def test_a_module_that_is_not_tile_ir(capsys):
    assert ask("load", (b"\x7fTileIR\0" + struct.pack("<I", 99)).hex()) == [INVALID_IMAGE]
    assert "bytecode" in capsys.readouterr().err
