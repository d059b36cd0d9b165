"""Record the examples' results on one backend, or check a backend against such a record.

On a machine with a GPU this needs cuda-tile, NumPy and CuPy or torch, but not tilejit.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import platform
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1]))

from examples.catalogue import EXAMPLES, Example, relative_error

FORMAT, VERSION = "tilejit-parity", 1


class Problem(Exception):
    """The record or the backend cannot be used."""


class Backend(NamedTuple):
    description: str
    to_device: Callable[[np.ndarray], Any] = np.asarray
    to_host: Callable[[Any], np.ndarray] = np.asarray
    stream: Any = None

    def run(self, example: Example) -> np.ndarray:
        return self.to_host(example.run(self.to_device, self.stream))

    def corner_cases(self) -> dict[str, str]:
        """Each one's values, or the type of its error: a GPU may lack an element type."""
        import cuda.tile as ct

        from examples.corner_cases import CASES

        outcomes = {}
        for name, case in CASES.items():
            arrays = tuple(self.to_device(array.copy()) for array in case.arrays)
            try:
                ct.launch(self.stream, (1,), case.kernel, arrays)
                outcomes[name] = str(self.to_host(arrays[-1]).ravel().tolist())
            except Exception as error:
                outcomes[name] = type(error).__name__
        return outcomes


def cupy_backend() -> Backend:
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    return Backend(
        f"{name} through CuPy", cupy.asarray, cupy.asnumpy, cupy.cuda.get_current_stream()
    )


def torch_backend() -> Backend:
    import torch

    return Backend(
        f"{torch.cuda.get_device_name()} through torch",
        lambda array: torch.from_numpy(array).cuda(),
        lambda tensor: tensor.cpu().numpy(),
        torch.cuda.current_stream(),
    )


def tilejit_backend(engine: str) -> Backend:
    os.environ["TILEJIT_ENGINE"] = engine
    import tilejit.cpu

    return Backend(f"tilejit {tilejit.__version__} ({engine}) on {platform.machine()}")


BACKENDS: dict[str, Callable[[], Backend]] = {
    "cupy": cupy_backend,
    "torch": torch_backend,
    "jit": lambda: tilejit_backend("jit"),
    "interp": lambda: tilejit_backend("interp"),
}


def open_backend(choice: str | None) -> Backend:
    reasons = []
    for name in [choice] if choice else BACKENDS:
        try:
            return BACKENDS[name]()
        except Exception as error:  # each library has its own way to say that there is no GPU
            reasons.append(f"{name}: {error}")
    raise Problem(f"no backend can run here ({'; '.join(reasons)})")


def digest(example: Example) -> str:
    return hashlib.sha256(b"".join(x.astype("<f4").tobytes() for x in example.inputs())).hexdigest()


def record(path: Path, backend: Backend, with_corner_cases: bool) -> int:
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "backend": backend.description,
        "cuda-tile": importlib.metadata.version("cuda-tile"),
        "inputs": {name: digest(example) for name, example in EXAMPLES.items()},
    }
    arrays: dict[str, Any] = {name: backend.run(example) for name, example in EXAMPLES.items()}
    if with_corner_cases:
        header["corner cases"] = backend.corner_cases()
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            np.savez_compressed(file, header=json.dumps(header), **arrays)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    print(f"Recorded {len(arrays)} results from {backend.description} in {path}")
    return 0


class Record(NamedTuple):
    backend: str
    digests: dict[str, str]  # of each example's inputs
    results: dict[str, np.ndarray]
    corner_cases: dict[str, str]


def read_record(path: Path) -> Record:
    try:
        with np.load(path, allow_pickle=False) as file:
            header = json.loads(str(file["header"]))
            if (header["format"], header["version"]) != (FORMAT, VERSION):
                found = f"{header['format']} version {header['version']}"
                raise Problem(f"{path} is {found}; this script reads {FORMAT} version {VERSION}")
            results = {name: file[name].astype(np.float64) for name in header["inputs"]}
            corner_cases = dict(header.get("corner cases", {}))
            return Record(header["backend"], dict(header["inputs"]), results, corner_cases)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise Problem(f"{path} is not a parity record, or is damaged") from None


def list_differences(recorded: dict[str, str], found: dict[str, str]) -> None:
    names = [name for name in found if name in recorded]
    different = [name for name in names if found[name] != recorded[name]]
    for name in different:
        print(f"{name}\n    recorded: {recorded[name]}\n    here:     {found[name]}")
    print(f"{len(names) - len(different)} of {len(names)} corner cases are the same")


def check(path: Path, backend: Backend) -> int:
    recorder, digests, results, corner_cases = read_record(path)
    print(f"{backend.description} against the record of {recorder}")
    agreed = 0
    for name, example in EXAMPLES.items():
        if digests.get(name) != digest(example):
            print(f"{name:24}NOT RECORDED for these inputs")
            continue
        error = relative_error(backend.run(example), results[name])
        allowed = 2 * example.tolerance  # either side may be that far from the exact answer
        agreed += error <= allowed
        verdict = "identical" if error == 0 else "close" if error <= allowed else "DIFFERENT"
        print(f"{name:24}{verdict:10} error {error:.1e}, allowed {allowed:.0e}")
    print(f"{agreed} of {len(EXAMPLES)} agree")
    if corner_cases:
        list_differences(corner_cases, backend.corner_cases())
    return 0 if agreed == len(EXAMPLES) else 1


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file", type=Path, help="the record, a .npz file")
    parser.add_argument("--backend", choices=BACKENDS, help="by default, the first that can run")
    parser.add_argument("--corner-cases", action="store_true", help="record those too")
    options = parser.parse_args(argv)
    try:
        backend = open_backend(options.backend)
        if options.action == "record":
            return record(options.file, backend, options.corner_cases)
        return check(options.file, backend)
    except (Problem, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
