"""`tilejit exec` and `pytest --tilejit`."""

import os
import subprocess
import sys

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
            for method in ("spawn", "fork"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(work, [1, 2]), flush=True)
            subprocess.run([sys.executable, "-c", "import script; print(script.work(3))"])
    """
    done = run_python(tmp_path, source, through=EXEC)
    assert done.stdout == "[1, 2]\n[1, 2]\n3\n", done.stderr


@needs_torch
def test_a_suite_written_for_a_gpu_passes(tmp_path):
    checks = ROOT / "tests" / "support" / "gpu_program_checks.py"
    (tmp_path / "test_gpu.py").write_text(checks.read_text())
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()\n")
    command = [sys.executable, "-m", "pytest", "--tilejit", "-q", "--tb=short"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
