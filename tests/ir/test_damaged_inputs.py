"""A seeded slice of tools/fuzz_inputs.py, in a process of its own because it caps memory."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.platforms import needs_posix


@needs_posix("limit on a process's memory")
def test_mutated_inputs_are_refused_or_compile(tmp_path):
    pytest.importorskip("cuda.tile")
    command = [sys.executable, ROOT / "tools/fuzz_inputs.py", "--count=400", "--failures", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\b[1-9]\d\d refused", done.stdout)
    assert re.search(r"\b[1-9]\d+ compiled", done.stdout)
