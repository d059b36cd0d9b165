"""What a workload is: our kernel and its peers, on the same arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

Call = Callable[[], Any]
CORE = "language models"  # the suite of workloads that the README's mean and chart are of


@dataclass
class Case:
    """A workload with its arrays. Every peer returns its result; ours leaves it in `out`."""

    ours: Call
    out: torch.Tensor
    eager: dict[str, Call]
    flops: int = 0  # of matrix products only
    traffic: int = 0  # bytes that must be read or written
    compiled: dict[str, Call] = field(default_factory=dict)  # these compile on their first call
    tolerance: float = 1e-5  # as a share of the result's largest magnitude

    def check(self, name: str, call: Call) -> None:
        """Run a peer, and compare its answer with the one that `ours` left."""
        expected = torch.as_tensor(call()).reshape(self.out.shape)
        wide = torch.float32 if self.out.is_floating_point() else torch.int64
        difference = (self.out.to(wide) - expected.to(wide)).abs_().max().item()
        if not difference <= self.tolerance * expected.abs().max().item():
            raise WrongResult(f"tilejit and {name} differ by {difference:.3g}")


class WrongResult(Exception):
    pass


class Unavailable(Exception):
    """A workload needs something that this machine does not have."""


class Workload:
    def __init__(
        self,
        kind: str,
        build: Callable[..., Case],
        *sizes: int,
        note: str = "",
        suite: str = CORE,
        **options: Any,
    ) -> None:
        self.kind, self._build, self._sizes, self._options = kind, build, sizes, options
        self.suite = suite
        tile = options.get("tile")
        words = [kind, _dimensions(sizes), note, f"tile {_dimensions(tile)}" if tile else ""]
        self.name = " ".join(filter(None, words))

    def build(self, small: bool = False) -> Case:
        """`small` cuts each long side to a ragged one that still spans more than one tile."""
        torch.manual_seed(0)
        sizes = [min(size, 261 + 10 * axis) for axis, size in enumerate(self._sizes)]
        return self._build(*(sizes if small else self._sizes), **self._options)


def _dimensions(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


def outputs(*shape: int, dtype: torch.dtype = torch.float32) -> tuple[torch.Tensor, torch.Tensor]:
    """One for us, in which an element left unwritten shows, and one for the peers."""
    unwritten = math.nan if dtype.is_floating_point else -1
    return torch.full(shape, unwritten, dtype=dtype), torch.zeros(shape, dtype=dtype)


def bytes_of(*tensors: torch.Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def torch_compiled(function: Callable[..., Any], *args: Any) -> Call:
    """Specialised for these shapes. Nothing is imported or compiled before the first call."""
    made: list[Callable[..., Any]] = []

    def call() -> Any:
        if not made:
            torch.compiler.reset()  # or a ninth shape would fall back to eager
            made.append(torch.compile(function, dynamic=False, fullgraph=True))
        return made[0](*args)

    return call
