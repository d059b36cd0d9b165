"""Python runs this as it starts, in every process under `tilejit exec` or `pytest --tilejit`."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # Only one sitecustomize is imported, so run the one that this hides.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    try:
        if hidden and hidden.loader:
            sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
            hidden.loader.exec_module(module)
    finally:
        if importlib.util.find_spec("tilejit"):  # a child may be some other Python
            importlib.import_module("tilejit.gpu.hooks").install()


if __name__ == "sitecustomize":
    _start()
