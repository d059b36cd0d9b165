"""Builds against the published `cutile` crate: programs under `exec`, and translations."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tilejit
from tests.support import ROOT, ports
from tests.support.cli import SOFTMAX, invoke
from tests.support.ir_samples import sample_modules
from tilejit.rust import toolchain
from tilejit.rust.translate.file import unformatted
from tilejit.rust.translate.syntax import CRATE_VERSION

if not (sys.platform == "linux" and toolchain.has_extra() and shutil.which("cargo")):
    pytest.skip("needs cargo and the rust extra", allow_module_level=True)
pytestmark = pytest.mark.timeout(1200)  # the first test builds the crate
EXAMPLE, PROGRAMS = ROOT / "examples" / "cutile_rust", ROOT / "tests" / "rust" / "programs"


@pytest.fixture
def cargo_run(tmp_path):
    """In a copy. It shares the build of the crate with `diff`."""
    shared = {
        "CARGO_TARGET_DIR": os.path.join(toolchain.folder(f"reader-{CRATE_VERSION}"), "target"),
        "CARGO_PROFILE_DEV_DEBUG": "false",
        "CARGO_PROFILE_DEV_INCREMENTAL": "false",
    }

    def run(project, *args, main=None, **variables):
        copy = shutil.copytree(
            project,
            tmp_path / "project",
            dirs_exist_ok=True,
            ignore=shutil.ignore_patterns("target"),
        )
        if main:
            (copy / "src" / "main.rs").write_text(main)
        command = [sys.executable, "-m", "tilejit", "exec", "cargo", "run", "--quiet", *args]
        env = os.environ | shared | variables
        return subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)

    return run


def test_the_example(cargo_run):
    done = cargo_run(EXAMPLE, TILEJIT_PROFILE="1", TILEJIT_CHECK="all")
    assert done.stdout == "add: right\nsoftmax: right\nmatmul: right\n", done.stderr
    assert "matmul_entry (tiles.rs:" in done.stderr


@pytest.mark.parametrize(
    ("part", "expected"), [("graph", [3] * 6), ("gate", [0, 1]), ("future", [2] * 6)]
)
def test_graphs_host_functions_and_futures(cargo_run, part, expected):
    done = cargo_run(PROGRAMS, part)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == expected


@pytest.mark.parametrize(
    ("part", "mean", "deviation"), [("uniform", 0.5, 12**-0.5), ("normal", 3, 2)]
)
def test_random_numbers(cargo_run, part, mean, deviation):
    values = np.array(json.loads(cargo_run(PROGRAMS, part).stdout))
    five_sigma = 5 * deviation / np.sqrt(values.size)
    assert abs(values.mean() - mean) < five_sigma and abs(values.std() - deviation) < five_sigma


def test_a_bounds_error_names_the_rust_line(cargo_run):
    lines = (PROGRAMS / "src" / "main.rs").read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if "store_ptr_tko" in text)
    done = cargo_run(PROGRAMS, "outside")
    assert done.returncode == 1
    assert f"src/main.rs:{line}:" in done.stderr and "writes element 6 of array" in done.stderr
    assert "an illegal memory access" in done.stderr


def test_in_a_python_process_the_stand_in_shares_its_memory_and_is_no_gpu(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import ctypes, cupy
from tilejit.system.libc import has_cuda_driver
x, fill = cupy.zeros(3, "uint32"), ctypes.CDLL("libcuda.so.1").cuMemsetD32_v2
statuses = [fill(ctypes.c_size_t(x.data.ptr), 7, ctypes.c_size_t(n)) for n in (2, 4)]
print(statuses, x.tolist(), has_cuda_driver())
""")
    command = [sys.executable, "-m", "tilejit", "exec", script]
    assert subprocess.check_output(command, text=True) == "[0, 1] [7, 7, 0] False\n"


def test_a_translation_is_equivalent_until_a_constant_changes(tmp_path):
    bytecode, port = tmp_path / "k.tilebc", tmp_path / "k.rs"
    bytecode.write_bytes(ports.module_of(ports.row_sums).source)
    result = invoke("translate", bytecode, "--to", "rust", "-o", port)
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (0, "equivalent"), result.stderr
    port.write_text((text := port.read_text()).replace("0.25f32", "0.5f32"))
    changed, line = invoke("diff", bytecode, port), text[: text.index("0.25f32")].count("\n") + 1
    assert changed.exit_code == 1 and f"{port}:{line}:" in changed.stdout


def test_the_host_function_launches_it_and_rustc_has_no_warning(cargo_run):
    main = """
fn main() -> Result<(), Error> {
    let stream = Context::new(0)?.new_stream()?;
    let values = api::arange::<f32>(300).sync_on(&stream)?.reshape(&[3, 100])?;
    let mut sums = api::zeros::<f32>(&[3]).sync_on(&stream)?;
    unsafe { launch_row_sums(&stream, (4, 1, 1), &values, &mut sums, 2.0)? };
    Ok(println!("{:?}", sums.to_host_vec().sync_on(&stream)?))
}
"""
    args = ports.arguments(ports.row_sums)
    done = cargo_run(EXAMPLE, main=tilejit.translate((ports.row_sums, args), check=False) + main)
    assert done.stderr == ""
    assert json.loads(done.stdout) == (args[0].sum(1) / 2).tolist()


@pytest.mark.parametrize(("kernel", "grid"), [(ports.collatz, 3), (ports.running_gather, 1)])
def test_a_translation_agrees_by_data_flow_and_by_running(tmp_path, kernel, grid):
    ours, port = (kernel, ports.arguments(kernel)), tmp_path / "k.rs"
    port.write_text(tilejit.translate(ours))
    report = tilejit.diff(ours, port, run=True, grid=grid)
    assert (report.verdict, report.differences) == ("equivalent", [])


def test_a_sample_of_every_form_of_op(tmp_path):
    texts = []
    for module in sample_modules()[::4]:
        try:
            unformatted(module.entries)
        except tilejit.UnsupportedError:
            continue
        text = module.text(functions=module.entries[:1]).partition("\n")[2].rpartition("}")[0]
        texts.append(text.replace(f"@{module.entries[0].name}(", f"@k{len(texts)}(", 1))
    (file := tmp_path / "all.mlir").write_text("".join(texts))
    result = invoke("translate", file, "-o", tmp_path / "all.rs")
    assert len(texts) > 30 and result.exit_code == 0, result.stderr


def test_a_generic_kernel_written_by_hand_is_read():
    result = invoke(
        "dump", EXAMPLE / "src" / "tiles.rs", "--stage=tile", "--entry=matmul<64, 32, 16>"
    )
    assert "tile<64x16xf32>, tile<16x32xf32>, tile<64x32xf32>" in result.stdout, result.stderr
    result = invoke("verify", EXAMPLE / "src" / "tiles.rs")
    assert result.exit_code == 2 and "add needs generic arguments" in result.stderr


def test_a_compiler_error_names_the_line(tmp_path):
    port = tmp_path / "k.rs"
    invoke("translate", SOFTMAX, "--no-check", "-o", port)
    port.write_text((text := port.read_text()).replace("exp(", "expo("))
    result, line = invoke("diff", SOFTMAX, port), text[: text.index("exp(")].count("\n") + 1
    assert result.exit_code == 2 and result.stderr.startswith(f"{port}:{line}:")


def test_the_port_in_the_docs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "porting.md").read_text().partition("## What `translate`")[0]
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), {})
    printed, written = capsys.readouterr().out, (tmp_path / "gemm.rs").read_text()
    assert printed.startswith("equivalent\n") and printed.endswith("different: 1 difference\n")
    shown = re.search(r"(?s)```rust\n(.*?)```", page)[1]
    assert "".join(shown.split()) in "".join(written.replace("1.0f32", "0.0f32").split())
