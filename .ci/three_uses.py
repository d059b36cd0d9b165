"""Tries an installed tilejit: a file, a cuTile kernel and a dump. Run by check_install."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import cuda.tile as ct
import numpy as np

import tilejit.cpu

SOFTMAX = [0.0320586, 0.08714432, 0.23688284, 0.6439143]


def command(*words):
    script = Path(sys.executable).with_name("tilejit")
    # Linux's pip, which installs for Wine, writes no .exe.
    program = [sys.executable, "-m", "tilejit"] if sys.platform == "win32" else [script]
    return subprocess.run([*program, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


@ct.kernel
def softmax(x, out):
    values = ct.load(x, (0,), (4,))
    weights = ct.exp(values - ct.max(values, 0, keepdims=True))
    ct.store(out, (0,), weights / ct.sum(weights, 0, keepdims=True))


assert Path(tilejit.__file__).is_relative_to(sys.prefix)
tops = {file.parts[0] for file in metadata.files("tilejit")} - {".."}
assert {name for name in tops if not name.endswith(".dist-info")} == {"tilejit"}, tops

np.testing.assert_allclose(
    json.loads(command("run", "softmax.mlir", "--json"))["out"], SOFTMAX, 1e-6
)
out = np.zeros(4, np.float32)
ct.launch(None, (1,), softmax, (np.arange(1, 5, dtype=np.float32), out))
np.testing.assert_allclose(out, SOFTMAX, 1e-6)
assert "define " in command("dump", "softmax.mlir")

command("--help")  # imports every command
command("trace", "softmax.mlir", "-o", "trace.html")  # needs the package's data files
print("the three uses work")
