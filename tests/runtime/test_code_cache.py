import ctypes
import os
import subprocess
import sys

import pytest

import tilejit
from tests.support import ROOT
from tests.support.ir_kernels import adder, check_adder
from tests.support.platforms import IS_ROOT, IS_WINDOWS, needs_posix
from tilejit.runtime.jit import cache, llvm


@pytest.fixture
def folder(tmp_path, monkeypatch):
    check_adder(adder())  # so that the launcher is already loaded
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_stored_kernel_is_not_compiled_again(folder, monkeypatch):
    check_adder(adder(2), 2)
    monkeypatch.delattr(llvm, "object_code")
    check_adder(adder(2), 2)
    assert cache.usage()[0] == 1


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another kernel's"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    check_adder(adder(2), 2)
    (entry,) = folder.iterdir()
    good = entry.read_bytes()
    check_adder(adder(3), 3)
    (other,) = set(folder.iterdir()) - {entry}
    flipped = good[:300] + bytes([good[300] ^ 1]) + good[301:]
    entry.write_bytes(
        {"empty": b"", "cut": good[:-9], "flipped": flipped}.get(damage, other.read_bytes())
    )
    check_adder(adder(2), 2)
    assert entry.read_bytes() == good


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file in its place")
    check_adder(adder(2), 2)
    assert cache.usage() == (0, 0)


@needs_posix("modes")
@pytest.mark.skipif(IS_ROOT, reason="root can write anywhere")
def test_a_read_only_folder_is_no_error(folder):
    folder.mkdir(0o500)
    check_adder(adder(2), 2)
    assert cache.usage() == (0, 0)


def test_trimming_keeps_the_newest_entries_and_other_peoples_files(folder):
    keys = [cache.key_for(str(n)) for n in range(5)]
    for age, key in enumerate(keys):
        cache.store(key, None, bytes(1000))
        os.utime(folder / f"{key}.code", (1000 - age, 1000 - age))
    (folder / "notes.txt").write_text("mine")
    cache.trim(2500)
    assert [cache.fetch(key) is not None for key in keys] == [True, True, False, False, False]
    assert cache.clear() == 2
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def run(prelude):
    script = f"import os, signal, resource\nfrom tests.support.ir_kernels import *\n{prelude}\n"
    script += "for n in range(4): check_adder(adder(n), n, 1000)"
    return subprocess.Popen([sys.executable, "-B", "-c", script], cwd=ROOT)


@needs_posix("limits on a file's size")
def test_a_full_disk_is_no_error(folder):
    assert run("resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))").wait(120) == 0
    assert cache.usage() == (0, 0)


@needs_posix("limits on a file's size")
def test_eight_processes_share_a_folder_while_some_die_writing(folder):
    # Past this limit the kernel kills the process in the middle of its write.
    dying = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    dying += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    dying += "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert run(dying).wait(120) < 0
    processes = [run(dying if number % 3 == 0 else "") for number in range(8)]
    statuses = [process.wait(240) for process in processes]
    assert [status for number, status in enumerate(statuses) if number % 3] == [0] * 5
    assert all(status <= 0 for status in statuses)
    assert run("").wait(120) == 0


def test_the_dump_folder_gets_each_stage(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEJIT_DUMP_DIR", str(tmp_path / "dump"))
    check_adder(adder(2), 2)
    found = {path.suffix: path.read_text() for path in (tmp_path / "dump").iterdir()}
    assert "addf" in found[".mlir"] and "fadd" in found[".ll"] and "tilejit_blocks:" in found[".s"]


def compilations(monkeypatch):
    made, compile = [], llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda *args: made.append(1) or compile(*args))
    check_adder(adder(2), 2)
    return len(made)


def link_in_place_of(entry):
    entry.symlink_to(entry.rename(entry.with_name("elsewhere")))


def pipe_in_place_of(entry):
    entry.unlink()
    os.mkfifo(entry)


as_root = pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")


@pytest.mark.parametrize(
    "expose",
    [
        lambda entry: entry.parent.chmod(0o777),
        lambda entry: entry.parent.chmod(0o1777),
        lambda entry: entry.parent.chmod(0o770),
        lambda entry: entry.chmod(0o606),
        lambda entry: entry.chmod(0o660),
        link_in_place_of,
        pipe_in_place_of,
        pytest.param(lambda entry: os.chown(entry, 12345, -1), marks=as_root),
        pytest.param(lambda entry: os.chown(entry.parent, 12345, -1), marks=as_root),
    ],
)
@needs_posix("modes")
def test_code_that_another_user_could_have_written_is_not_loaded(folder, expose, monkeypatch):
    check_adder(adder(2), 2)
    assert compilations(monkeypatch) == 0
    expose(*folder.iterdir())
    assert compilations(monkeypatch) == 1


def let_everyone_write(path):
    if not IS_WINDOWS:
        return path.chmod(0o777)
    api, descriptor, access_list = ctypes.windll.advapi32, ctypes.c_void_p(), 4
    api.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        "D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None
    )
    assert api.SetFileSecurityW(str(path), access_list, descriptor)


def test_an_entry_that_everyone_may_write_is_not_loaded(folder, monkeypatch):
    check_adder(adder(2), 2)
    let_everyone_write(*folder.iterdir())
    assert compilations(monkeypatch) == 1


def test_an_entry_that_another_process_has_open_is_no_error(folder, monkeypatch):
    check_adder(adder(2), 2)
    (entry,) = folder.iterdir()
    entry.write_bytes(b"damaged")
    with open(entry, "rb"):
        check_adder(adder(2), 2)
    assert list(folder.iterdir()) == [entry]


def test_a_shared_folder_gets_no_entries_and_one_warning(folder, caplog):
    folder.mkdir()
    let_everyone_write(folder)
    check_adder(adder(2), 2)
    check_adder(adder(3), 3)
    assert not any(folder.iterdir())
    assert len(caplog.messages) == 1 and "others can write" in caplog.messages[0]


def test_a_loose_umask_still_makes_a_cache_that_is_used(folder, monkeypatch):
    before = os.umask(0)
    try:
        check_adder(adder(2), 2)
    finally:
        os.umask(before)
    assert compilations(monkeypatch) == 0


def test_another_versions_code_is_not_loaded(folder, monkeypatch):
    check_adder(adder(2), 2)
    monkeypatch.setattr(tilejit, "__version__", "0.0.1")
    monkeypatch.setattr(cache, "build_id", cache.build_id.__wrapped__)
    assert compilations(monkeypatch) == 1
