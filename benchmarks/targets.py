"""The project's speed targets, and the figures that the workloads give for them."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import machine
from benchmarks.measure import Result
from benchmarks.workload import CORE

ROW_KINDS = ("softmax", "layer norm", "RMS norm")
MODEL = "GPT-2"


class Verdict(NamedTuple):
    what: str
    figure: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"
    detail: str = ""

    @property
    def status(self) -> str:
        if self.at_least is not None:
            return "met" if self.figure >= self.at_least else "missed"
        if self.at_most is not None:
            return "met" if self.figure <= self.at_most else "missed"
        return "reported"

    @property
    def measured(self) -> str:
        """With enough digits to show which side of the target it is on."""
        digits = 2
        while self.figure != round(self.figure, digits) in (self.at_least, self.at_most):
            digits += 1
        return f"{self.figure:.{digits}f}{self.unit}"

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"at least {self.at_least:g}{self.unit}"
        return "" if self.at_most is None else f"at most {self.at_most:g}{self.unit}"


def _worst(what: str, ratios: dict[str, float], at_least: float | None) -> Iterator[Verdict]:
    if ratios:
        name = min(ratios, key=ratios.__getitem__)
        detail = f"lowest of {len(ratios)}: {name}" if len(ratios) > 1 else name
        yield Verdict(what, ratios[name], at_least, detail=detail)


def _without(ratios: dict[str, float], others: dict[str, float]) -> dict[str, float]:
    return {name: ratio for name, ratio in ratios.items() if name not in others}


def judge(results: Sequence[Result]) -> Iterator[Verdict]:
    """A target that covers several workloads is met only if the slowest of them meets it."""

    def ratios(*kinds: str) -> dict[str, float]:
        return {result.name: result.ratio for result in results if result.kind in kinds}

    kernels = [result for result in results if result.kind != MODEL and result.suite == CORE]
    every = {result.name: result.ratio for result in kernels}
    against_compile = {
        result.name: result.compiled["torch.compile"] / result.ours
        for result in results
        if result.kind in ROW_KINDS and "torch.compile" in result.compiled
    }
    long_adds = {name: ratio for name, ratio in ratios("add").items() if str(1 << 24) in name}

    yield from _worst("f32 matmul against the faster BLAS", ratios("matmul f32"), 0.9)
    on_amx = ratios(*(f"matmul {type}" for type in ("f16", "bf16") if machine.has_amx(type)))
    narrow = _without(ratios("matmul f16", "matmul bf16"), on_amx)
    yield from _worst("f16 and bf16 matmul" + " but those against AMX" * bool(on_amx), narrow, 1.0)
    yield from _worst("f16 and bf16 matmul against AMX", on_amx, None)
    yield from _worst("flash attention against torch", ratios("attention"), 1.0)
    yield from _worst("softmax and norms against torch eager", ratios(*ROW_KINDS), 1.2)
    yield from _worst("softmax and norms against torch.compile", against_compile, 1.0)
    yield from _worst("add of 16M elements", long_adds, 0.9)
    if every:
        mean = geometric_mean(every.values())
        yield Verdict(f"{CORE}, geometric mean", mean, 1.2, detail=f"{len(every)} workloads")
    yield from _worst(f"{CORE}, lowest", every, 0.85)
    if on_amx:
        yield from _worst("the lowest but those against AMX", _without(every, on_amx), None)
    if others := {result.name: result.ratio for result in results if result.suite != CORE}:
        mean, detail = geometric_mean(others.values()), f"{len(others)} workloads"
        yield Verdict("other fields and held out, geometric mean", mean, 1.3, detail=detail)
        yield from _worst("other fields and held out, lowest", others, 0.5)
    yield from _worst("GPT-2 against Hugging Face", ratios(MODEL), 1.0)
    if costs := [result.ours / result.unchecked for result in kernels if result.unchecked]:
        percent = 100 * (geometric_mean(costs) - 1)
        yield Verdict("cost of bounds checks, geometric mean", percent, at_most=3, unit="%")
