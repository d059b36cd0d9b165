"""Blocks that wait for one another all get to run, as on a GPU with that many multiprocessors."""

import ctypes
import shutil
import threading
import time

import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
import tilejit.cpu
from tilejit import limits
from tilejit.cutile import frontend
from tilejit.gpu import device
from tilejit.runtime.aot import export

pytestmark = pytest.mark.timeout(60)


def meet(arrived, number):
    ct.atomic_add(arrived, number, 1)
    while ct.atomic_add(arrived, number, 0) < ct.num_blocks(0):
        pass


@ct.kernel
def rotate_twice(values, arrived):
    """Each step needs what the next block wrote before the last barrier."""
    mine = ct.bid(0)
    for step in range(2):
        theirs = ct.gather(values, (mine + 1) % ct.num_blocks(0))
        meet(arrived, 2 * step)
        ct.scatter(values, mine, theirs)
        meet(arrived, 2 * step + 1)


def check_rotation(blocks):
    values = np.arange(blocks, dtype=np.int32)
    ct.launch(None, (blocks,), rotate_twice, (values, np.zeros(4, np.int32)))
    assert values.tolist() == np.roll(np.arange(blocks), -2).tolist()


@pytest.fixture(autouse=True)
def default_threads():
    yield
    tilejit.set_num_threads(None)


@pytest.mark.parametrize("threads", [1, 2, 32])
@pytest.mark.parametrize("engine", ["jit", "interp"])
def test_a_block_for_each_reported_multiprocessor(threads, engine, monkeypatch):
    monkeypatch.setenv("TILEJIT_ENGINE", engine)
    tilejit.set_num_threads(threads)
    check_rotation(device.processors())


def test_the_most_that_are_ever_reported_meet_on_one_thread():
    tilejit.set_num_threads(1)
    check_rotation(limits.THREADS)


def test_the_deep_checks_follow_blocks_that_take_turns(monkeypatch):
    @ct.kernel
    def racy(values, arrived):
        meet(arrived, 0)
        ct.scatter(values, 0, ct.bid(0))

    monkeypatch.setenv("TILEJIT_CHECK", "all")
    with pytest.raises(tilejit.KernelError, match="race"):
        ct.launch(None, (3,), racy, (np.zeros(1, np.int32), np.zeros(1, np.int32)))


def test_beside_a_launch_that_holds_the_pool_until_they_are_done():
    @ct.kernel
    def hold(flags):
        ct.atomic_add(flags, 0, 1)
        while ct.atomic_add(flags, 1, 0) == 0:
            pass

    flags = np.zeros(2, np.int32)
    holder = threading.Thread(target=ct.launch, args=(None, (1,), hold, (flags,)), daemon=True)
    holder.start()
    try:
        while not flags[0]:
            time.sleep(0.01)
        check_rotation(8)
    finally:
        flags[1] = 1
        holder.join()


def test_their_prints_stay_whole_and_on_their_side_of_a_barrier(capsys):
    @ct.kernel
    def chatter(arrived):
        for side in range(2):
            for line in range(600):
                ct.printf("side %d of block %d, line %d\n", side, ct.bid(0), line)
            meet(arrived, side)

    ct.launch(None, (8,), chatter, (np.zeros(2, np.int32),))
    lines = capsys.readouterr().out.splitlines()
    for side, printed in enumerate((lines[:4800], lines[4800:])):
        expected = (f"side {side} of block {n // 600}, line {n % 600}" for n in range(4800))
        assert sorted(printed) == sorted(expected)


def test_a_fault_in_a_late_block_frees_those_that_wait_for_it():
    @ct.kernel
    def last_fails(arrived):
        ct.assert_(ct.bid(0) < 7, "the last")
        meet(arrived, 0)

    tilejit.set_num_threads(1)
    with pytest.raises(tilejit.KernelError, match=r"block \(7, 0, 0\): the last"):
        ct.launch(None, (8,), last_fails, (np.zeros(1, np.int32),))
    check_rotation(8)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_in_a_compiled_library(tmp_path):
    blocks = limits.THREADS
    values, arrived = np.arange(blocks, dtype=np.int32), np.zeros(4, np.int32)
    compiled, words, *_ = frontend.bind_kernel(rotate_twice, (values, arrived))
    export(compiled.module, str(tmp_path / "rotate.so"))
    launch = ctypes.CDLL(str(tmp_path / "rotate.so"))[f"{compiled.function.name}_launch_packed"]
    assert launch(blocks, 1, 1, (ctypes.c_uint64 * len(words))(*words), None) == 0
    assert values.tolist() == np.roll(np.arange(blocks), -2).tolist()
