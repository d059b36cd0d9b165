"""`tilejit exec` and `pytest --tilejit`."""

import importlib
import os
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.cutile import needs_torch, run_python

EXEC = ("-m", "tilejit", "exec")


def test_arguments_and_exit_status_are_the_scripts(tmp_path):
    source = "import sys; print(__name__, sys.argv[1:], 'numpy' in sys.modules); sys.exit(7)"
    done = run_python(tmp_path, source, "--help", "a b", through=EXEC)
    assert (done.returncode, done.stdout) == (7, "__main__ ['--help', 'a b'] False\n"), done.stderr


def test_a_missing_script_is_a_usage_error(tmp_path):
    done = run_python(tmp_path, "", through=(*EXEC, "absent.py"))
    assert done.returncode == 2 and "absent.py" in done.stderr


def test_an_existing_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    done = run_python(tmp_path, "import cupy; print(cupy.ones(1))", through=EXEC, PYTHONPATH=path)
    assert done.stdout.endswith("theirs\n[1.]\n"), done.stderr


def test_child_processes_inherit_the_disguise(tmp_path):
    source = """
        import multiprocessing, subprocess, sys
        import cuda.tile as ct, cupy

        @ct.kernel
        def put(out, value):
            ct.scatter(out, 0, value)

        def work(value):
            out = cupy.zeros(1, cupy.int32)
            ct.launch(cupy.cuda.get_current_stream(), (1,), put, (out, value))
            return int(out.get()[0])

        if __name__ == "__main__":
            work(0)
            for method in ("spawn", "spawn" if sys.platform == "win32" else "fork"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(work, [1, 2]), flush=True)
            subprocess.run([sys.executable, "-c", "import script; print(script.work(3))"])
    """
    done = run_python(tmp_path, source, through=EXEC)
    assert done.stdout == "[1, 2]\n[1, 2]\n3\n", done.stderr


def test_a_module_can_be_run(tmp_path):
    (tmp_path / "tool.py").write_text("import cupy, sys; print(cupy.ones(1), sys.argv[1:])")
    command = [sys.executable, *EXEC, "-m", "tool", "-m", "x"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "[1.] ['-m', 'x']\n", done.stderr


def test_a_program_that_imports_the_backend_may_launch_on_the_host(tmp_path):
    source = """
        import cuda.tile as ct, numpy as np, tilejit.cpu

        @ct.kernel
        def put(out):
            ct.scatter(out, 0, 7)

        ct.launch(None, (1, 65536), put, (out := np.zeros(1, np.int32),))
        print(out)
    """
    done = run_python(tmp_path, source, through=EXEC)
    assert done.stdout == "[7]\n", done.stderr


@needs_torch
def test_a_notebook_loads_it_as_an_extension(tmp_path):
    pytest.importorskip("IPython")
    source = """
        from IPython.core.interactiveshell import InteractiveShell

        for cell in (
            "import torch",
            "%load_ext tilejit",
            "import cuda.tile as ct\\n@ct.kernel\\ndef put(x):\\n    ct.scatter(x, 0, 7.0)",
            "ct.launch(0, (1,), put, (x := torch.zeros(1).cuda(),)); print(x)",
        ):
            InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
    """
    done = run_python(tmp_path, source, IPYTHONDIR=str(tmp_path))
    assert done.stdout == "tensor([7.], device='cuda:0')\n", done.stdout + done.stderr


PROGRAMS = {
    "numpy": ["cupy_arrays", "cuda_python"],
    "torch": ["torch_tensors", "torch_operations", "torch_runtime"],
    "jax": ["jax_calls"],
}


@pytest.mark.parametrize(("library", "names"), PROGRAMS.items(), ids=PROGRAMS)
def test_a_suite_written_for_a_gpu_passes(library, names):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    files = [f"tests/support/gpu_programs/{name}.py" for name in names]
    options = "--tilejit", "-q", "--tb=short", "-p", "no:cacheprovider"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
