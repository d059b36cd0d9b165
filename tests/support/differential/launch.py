"""A program with its launch, as one file of text, and what each engine makes of it."""

from __future__ import annotations

import contextlib
import io
import json
import multiprocessing
import os
import traceback
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytest

import tilejit
from optests.older_cpus import OLDER_CPUS
from optests.op_values import INTS, dtype_of, from_memory, same_numbers, to_memory
from tests.support.arrays import between_guard_pages
from tests.support.machines import as_if_large
from tilejit.lowering import abi

_MARK = "// launch: "
_SECONDS = 600
_GIVEN_CPU = os.environ.get("TILEJIT_CPU")


class Program(NamedTuple):
    """`launch` holds the grid, the threads, the memories, and the arguments by name."""

    launch: dict[str, Any]
    body: list[str]

    def __str__(self) -> str:
        signature = ", ".join(f"%{n}: {a['type']}" for n, a in self.launch["arguments"].items())
        head = [_MARK + json.dumps(self.launch), f"entry @main({signature}) {{"]
        return "\n".join([*head, *self.body, "}", ""])

    @staticmethod
    def read(text: str) -> Program:
        first, _, *body, _ = text[text.index(_MARK) + len(_MARK) :].splitlines()
        return Program(json.loads(first), body)


class Verdict(NamedTuple):
    kind: str  # "same" or "same error" when the engines agree
    detail: str = ""

    @property
    def agreed(self) -> bool:
        return self.kind.startswith("same")


def sample(random: np.random.RandomState, element: str, size: int, limit: int | None) -> np.ndarray:
    """Elements as memory holds them: whole numbers up to `limit`, or else anything at all."""
    count = size * 2 if element == "f4E2M1FN" else size
    if element == "i1":
        return random.choice([0, 0, 0, 1, 1, 2], size).astype(np.uint8)
    if element.endswith("FNU"):
        small = random.randint(1, min(limit or 2, 2) + 1, count)
    else:
        small = random.randint(-min(limit or 4, 4), min(limit or 4, 4) + 1, count)
    stored = to_memory(small, element) if element not in INTS else small.astype(dtype_of(element))
    if limit is None:
        noise = np.frombuffer(random.bytes(stored.nbytes), stored.dtype)
        if element in ("f16", "bf16", "f32", "f64", "tf32"):
            special = random.choice([np.inf, -np.inf, np.nan, -0.0], size)
            usual = np.where(random.rand(size) < 0.02, special, random.randn(size) * 8)
            noise = np.where(random.rand(size) < 0.1, noise, usual.astype(stored.dtype))
        stored = np.where(random.rand(size) < random.choice([0.05, 0.5, 1]), noise, stored)
    return stored


def _argument(spec: dict[str, Any], memories: dict[str, np.ndarray]) -> Any:
    if "value" in spec:
        return spec["value"]
    array = memories[spec["memory"]][spec["start"] :][: spec["size"]]
    if spec["layout"] == "reversed":
        return array[::-1]
    if spec["layout"] == "gapped" and array.size > 2:
        width = array.size // 3
        strides = (array.size - width) * array.itemsize, array.itemsize
        return np.ndarray((2, width), array.dtype, array.view(np.uint8), strides=strides)
    return array


def run_launch(launch: dict[str, Any], kernel: Any) -> tuple[tilejit.KernelError | None, list[Any]]:
    """Each launch gets new values at the same addresses, to catch anything kept from the last."""
    specs, results = launch["memories"], []
    memories = {
        name: between_guard_pages(spec["size"], dtype_of(spec["element"]), spec["seed"] % 4 > 0)
        for name, spec in specs.items()
    }
    arguments = [_argument(spec, memories) for spec in launch["arguments"].values()]
    for number in range(launch["launches"]):
        for name, spec in specs.items():
            random = np.random.RandomState(spec["seed"] + number)
            memories[name][:] = sample(random, spec["element"], spec["size"], spec["limit"])
        try:
            with (
                contextlib.redirect_stdout(io.StringIO()) as printed,
                pytest.MonkeyPatch.context() as patch,
            ):
                if launch.get("as_if_large"):
                    as_if_large(patch)
                kernel.launch(launch["grid"], *arguments)
        except tilejit.KernelError as error:
            return error, []
        results.append(("the output", np.frombuffer(printed.getvalue().encode(), np.uint8)))
        results += [(n, from_memory(memories[n].copy(), s["element"])) for n, s in specs.items()]
    return None, results


def _configure(launch: dict[str, Any]) -> None:
    tilejit.set_num_threads(launch["threads"])
    os.environ["TILEJIT_CHECK"] = launch["check"]
    os.environ["TILEJIT_CPU"] = _GIVEN_CPU or (launch["cpu"] if launch["cpu"] in OLDER_CPUS else "")


def compare(program: Program) -> Verdict:
    module, outcomes = tilejit.parse(str(program), "program.mlir"), []
    _configure(program.launch)
    for engine in ("interp", "jit"):
        try:
            outcomes.append(run_launch(program.launch, tilejit.compile(module, engine=engine)))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            kind = f"{engine} raised {type(error).__name__} in {place}"
            return Verdict(kind, traceback.format_exc(-4))
    (expected_error, expected), (error, found) = outcomes
    if expected_error or error:
        if expected_error and error and expected_error.location == error.location:
            return Verdict("same error", error.message)
        kind = "different errors" if expected_error and error else "only one engine failed"
        return Verdict(kind, f"interp: {expected_error}\njit: {error}")
    for (name, wanted), (_, got) in zip(expected, found, strict=True):
        if wanted.size != got.size:
            return Verdict("different output", f"interp: {bytes(wanted)}\njit:    {bytes(got)}")
        if (wrong := np.flatnonzero(~same_numbers(wanted, got))).size:
            first = wrong[:8]
            kind = "different zeros" if (wanted[wrong] == got[wrong]).all() else "different values"
            where = f"{wrong.size} of {got.size} elements of {name}, from {first.tolist()}"
            return Verdict(kind, f"{where}\ninterp: {wanted[first]}\njit:    {got[first]}")
    return Verdict("same")


def _serve(pipe: Any) -> None:
    os.environ["TILEJIT_CACHE_DIR"] = os.devnull  # these kernels are not worth keeping
    # Even these small launches should use both threads.
    mock.patch.multiple(abi, WORK_TO_SHARE=1, WORK_TO_SHARE_AWAKE=1).start()
    mock.patch.object(abi.Needs, "smallest_chunk", 1).start()
    with contextlib.suppress(EOFError):
        while True:
            program = pipe.recv()
            try:
                pipe.send(compare(program))
            except tilejit.TileJitError as error:
                pipe.send(Verdict("invalid program", str(error)))


class Sandbox:
    """Compares in a child process, so that a crash or a hang is a verdict like any other."""

    def __init__(self) -> None:
        self.child: Any = None

    def compare(self, program: Program) -> Verdict:
        if self.child is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, far_end = context.Pipe()
            self.child = context.Process(target=_serve, args=(far_end,), daemon=True)
            self.child.start()
            far_end.close()
        self.pipe.send(program)
        try:
            if self.pipe.poll(_SECONDS):
                return self.pipe.recv()
            verdict = Verdict("hang")
        except EOFError:
            self.child.join()
            verdict = Verdict("crash", f"exit code {self.child.exitcode}")
        self.close()
        return verdict

    def close(self) -> None:
        if self.child is not None:
            self.child.kill()
            self.child.join()
            self.pipe.close()
            self.child = None
