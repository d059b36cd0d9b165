"""`make demo` and `make test` where there is no make: `py make.py demo`, `py make.py test`.

Each builds its own virtual environment. Further arguments go to pytest.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PARALLEL = ["-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
TARGETS = {
    "demo": (
        ".[cutile]",
        [["-m", "tilejit", "run", "examples/softmax.mlir"], ["examples/demo.py"]],
    ),
    "test": (".[cutile,test]", [["-m", "pytest", "-m", "not slow", *(sys.argv[2:] or PARALLEL)]]),
}


def run(python: Path, *args: str) -> None:
    if status := subprocess.call([python, *args], cwd=ROOT):
        sys.exit(status)


def environment(target: str) -> Path:
    """Its Python."""
    folder = ROOT / f".venv-{target}"
    python, ready = (
        folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"),
        folder / "ready",
    )
    if not ready.exists() or ready.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime:
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", "-e", TARGETS[target][0])
        run(python, "-m", "tilejit", "install", "cutile")
        ready.touch()
    return python


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("tilejit needs Python 3.11 or later")
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"usage: make.py {' | '.join(TARGETS)}")
    os.environ.update(PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_QUIET="1")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    python = environment(sys.argv[1])
    for command in TARGETS[sys.argv[1]][1]:
        run(python, *command)


if __name__ == "__main__":
    main()
