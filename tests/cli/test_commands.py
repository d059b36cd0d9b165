"""run, dump, verify, info and cache: what they print, and their exit statuses."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import tilejit
from tests.support.cli import ENDLESS, SOFTMAX, copying, invoke, run
from tests.support.platforms import needs_posix
from tilejit.cli.main import COMMANDS
from tilejit.harness.progress import progress_line

TILEJIT = [sys.executable, "-m", "tilejit"]
PRINTS = 'entry @k() { print_tko "h\\C3\\A9\\n" }'


@pytest.mark.parametrize("words", [[], ["--engine=interp"], ["--check=all"], ["--check=off"]])
def test_softmax_from_a_file(words):
    result = invoke("run", SOFTMAX, "--grid", "1,1,1", *words)
    name, values = result.stdout.split(" = ")
    assert (result.exit_code, name, result.stderr) == (0, "out", "")
    expected = [0.0320586, 0.08714432, 0.23688284, 0.6439143]
    np.testing.assert_allclose(json.loads(values), expected, rtol=1e-6)


def test_a_long_array_is_shortened_except_in_json():
    words = "--arg", "arange:4", "--arg", "zeros:2000"
    shown = "out = [0.0, 1.0, 2.0, ..., 0.0, 0.0, 0.0]  (shape 2000)\n"
    assert run(copying(), *words).stdout == shown
    assert json.loads(run(copying(), *words, "--json").stdout) == {"out": [0, 1, 2, 3] + [0] * 1996}


def test_what_a_kernel_prints_stays_out_of_the_json():
    assert run(PRINTS).stdout == "h\u00e9\n"
    result = run(PRINTS, "--json", "--time")
    assert json.loads(result.stdout) == {}
    assert re.fullmatch(r"h\u00e9\nread .*s, compile .*s, run .*s\n", result.stderr)


@pytest.mark.parametrize(
    ("text", "words", "status", "start"),
    [
        ("entry @k( {", [], 2, "<stdin>:1:11: error: expected a name"),
        ("entry @k() {\n  frobnicate\n}", [], 2, "<stdin>:2:3: error: unknown op"),
        (copying(), ["--arg", "x=a"], 2, "<stdin>:1:1: error: argument 'x'"),
        (copying(), ["--arg", "x=1,2"], 1, "<stdin>:7:12: error: out of bounds"),
        (ENDLESS, ["--timeout", "0.1"], 1, "error: the kernel was stopped after 0.1 seconds"),
        (ENDLESS, ["--timeout=0.1", "--engine=interp"], 1, "error: the kernel was stopped"),
    ],
)
def test_each_kind_of_failure_has_its_place_and_status(text, words, status, start):
    result = run(text, *words)
    assert (result.exit_code, result.stdout) == (status, "")
    assert result.stderr.startswith(start)


def test_emit_llvm_writes_what_dump_shows(tmp_path):
    assert invoke("run", SOFTMAX, "--emit-llvm", tmp_path / "k.ll").exit_code == 0
    assert invoke("dump", SOFTMAX, "-o", tmp_path / "d.ll").stdout == ""
    text = invoke("dump", SOFTMAX).stdout
    assert (tmp_path / "k.ll").read_text() == (tmp_path / "d.ll").read_text() == text
    assert re.search(r"^define ", text, re.MULTILINE)


def test_dump_at_each_stage():
    assert "source_filename" in invoke("dump", SOFTMAX, "--stage", "llvm-opt").stdout
    assert ".globl" in invoke("dump", SOFTMAX, "--stage", "asm").stdout
    text = invoke("dump", SOFTMAX, "--stage", "tile").stdout
    assert str(tilejit.parse(text)) == str(tilejit.load(SOFTMAX))
    assert "unknown CPU 'z80'" in invoke("dump", SOFTMAX, "--cpu", "z80").stderr


def test_dump_chooses_among_entries():
    text = "entry @first() {}\nentry @second() {}"
    assert "first, second" in invoke("dump", "-", stdin=text).stderr
    assert "first" not in invoke("dump", "-", "--stage=tile", "--entry=second", stdin=text).stdout
    assert invoke("dump", "-", stdin=f"// tilejit: --entry second\n{text}").exit_code == 0


def test_bytecode_runs_and_dumps_with_its_source_lines():
    pytest.importorskip("cuda.tile")
    from tests.support.wheel_writer import write_bytecode

    data = write_bytecode(tilejit.parse(copying(), "k.py"))
    assert 'loc("k.py":7:12)' in invoke("dump", "-", "--stage", "tile", stdin=data).stdout
    assert run(data, "--arg", "arange:4").stdout == "arg1 = [0.0, 1.0, 2.0, 3.0]\n"


def test_an_output_never_replaces_the_input(tmp_path):
    path = tmp_path / "k.mlir"
    path.write_text(copying())
    for words in (["dump", "-o", path], ["run", "--emit-llvm", path], ["run", f"--save=x={path}"]):
        assert "also the input" in invoke(*words, path).stderr
    assert path.read_text() == copying()


def test_verify_reports_every_file(tmp_path):
    result = invoke("verify", tmp_path / "none.mlir", "-", SOFTMAX, stdin="entry @k() { break }")
    assert (result.exit_code, result.stdout) == (2, f"{SOFTMAX}: ok\n")
    assert re.search(r"none.mlir: error: cannot read.*\n<stdin>:1:14: error", result.stderr)
    assert invoke("verify", SOFTMAX).exit_code == 0


def test_info_shows_the_settings_and_refuses_wrong_ones(monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "3")
    lines = dict(line.split(None, 1) for line in invoke("info").stdout.splitlines())
    assert (lines["threads"], lines["numpy"]) == ("3", np.__version__)
    monkeypatch.setenv("TILEJIT_ENGINE", "gpu")
    assert (invoke("info").exit_code, invoke("run", SOFTMAX).exit_code) == (2, 2)


def test_cache_clear_removes_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    assert "0 files" in invoke("cache").stdout
    run(copying(name="fills_the_cache"))
    count = len(list(tmp_path.iterdir())) - 1
    assert count > 0
    assert f": {count} file" in invoke("cache").stdout
    assert f"removed {count} file" in invoke("cache", "clear").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_help_lists_every_command_and_a_file_is_not_one():
    assert all(f"\n  {name} " in invoke("--help").stdout for name in COMMANDS)
    assert f"tilejit run {SOFTMAX}" in invoke(SOFTMAX).stderr
    assert invoke("--version").stdout == f"tilejit {tilejit.__version__}\n"


def test_a_cached_run_imports_neither_the_lowering_nor_ml_dtypes():
    subprocess.run([*TILEJIT, "run", SOFTMAX], check=True, capture_output=True)
    command = [sys.executable, "-v", *TILEJIT[1:], "run", SOFTMAX]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert "import 'numpy'" in log
    assert not re.search(
        r"import '(ml_dtypes|tilejit.lowering.codegen.kernel|tilejit.interp|cuda)'", log
    )


def test_a_closed_pipe_ends_the_command_in_silence():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*TILEJIT, "run", SOFTMAX], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_reported():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*TILEJIT, "verify", SOFTMAX], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"error: No space left on device\n")


@pytest.mark.parametrize("engine", ["jit", "interp"])
@needs_posix("pseudo-terminals")
def test_a_terminal_shows_progress_and_ctrl_c_stops_the_run(engine, tmp_path):
    (tmp_path / "k.mlir").write_text("// tilejit: --grid 10000000,10000000\nentry @k() {}")
    screen, terminal = os.openpty()
    command = [*TILEJIT, "run", tmp_path / "k.mlir", "--engine", engine, "--timeout=60"]

    def with_ctrl_c():  # a shell's background jobs ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=terminal, preexec_fn=with_ctrl_c) as process:
        os.close(terminal)
        shown = b""
        while b" of 100,000,000,000,000 blocks" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        while b"interrupted" not in shown:
            shown += os.read(screen, 1000)
    os.close(screen)
    assert process.returncode == 130
    assert b"Traceback" not in shown


def test_the_time_left_follows_from_the_blocks_done():
    assert progress_line(1000, 4000, 30) == "1,000 of 4,000 blocks in 30.0 s, about 1.5 min left"


@pytest.mark.parametrize("engine", ["jit", "interp"])
def test_a_console_that_lacks_a_letter(engine, tmp_path):
    (file := tmp_path / "\u65e5\u672c.mlir").write_text(PRINTS)
    env = os.environ | {"PYTHONIOENCODING": "cp437"}
    for words, shown in (
        (("run", "--engine", engine), b"h\x82"),
        (("verify",), b"\\u65e5\\u672c.mlir: ok"),
    ):
        done = subprocess.run([*TILEJIT, *words, file], env=env, capture_output=True)
        assert done.returncode == 0 and done.stdout.rstrip().endswith(shown)


def test_exec_passes_arguments_and_the_status_of_a_script_or_a_command(tmp_path):
    (script := tmp_path / "my script.py").write_text("import sys; print(sys.argv[1:]); sys.exit(7)")
    for program in [script], [sys.executable, script]:
        done = subprocess.run(
            [*TILEJIT, "exec", *program, "a b", '"'], capture_output=True, text=True
        )
        assert (done.returncode, done.stdout) == (7, """['a b', '"']\n""")
