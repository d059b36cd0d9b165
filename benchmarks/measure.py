"""Check one workload against its peers, then time them all."""

from dataclasses import dataclass, field, replace

from benchmarks import machine
from benchmarks.timing import Effort, Side, environment, race
from benchmarks.workload import CORE, Case

OURS, UNCHECKED = "tilejit", "tilejit unchecked"


@dataclass
class Result:
    """Times are in seconds."""

    kind: str
    name: str
    threads: int
    ours: float
    eager: dict[str, float]
    compiled: dict[str, float] = field(default_factory=dict)
    unchecked: float | None = None
    flops: int = 0
    traffic: int = 0
    suite: str = CORE

    @property
    def peer(self) -> str:
        return min(self.eager, key=self.eager.__getitem__)

    @property
    def ratio(self) -> float:
        return self.eager[self.peer] / self.ours

    def best_of(self, other: "Result") -> "Result":
        """Each side's shorter time, from two measurements of one workload."""
        return replace(
            self,
            ours=min(self.ours, other.ours),
            eager=_shorter(self.eager, other.eager),
            compiled=_shorter(self.compiled, other.compiled),
            unchecked=min(filter(None, (self.unchecked, other.unchecked)), default=None),
        )


def _shorter(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return {name: min(time, second.get(name, time)) for name, time in (second | first).items()}


def measure(
    kind: str, name: str, case: Case, threads: int, effort: Effort, thorough: bool = False
) -> Result:
    """`thorough` adds the peers that compile, and our own kernel without bounds checks."""
    machine.use_threads(threads)
    compiled = case.compiled if thorough else {}
    sides = {OURS: Side(case.ours)}
    sides |= {peer: Side(call, league="eager") for peer, call in case.eager.items()}
    sides |= {peer: Side(call, league="compiled") for peer, call in compiled.items()}
    case.ours()
    if "Numba" in compiled:
        import numba

        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        machine.use_threads(threads)  # starting Numba's OpenMP pool can change torch's count
    for peer, call in (case.eager | compiled).items():
        case.check(peer, call)
    if thorough:
        sides[UNCHECKED] = Side(case.ours, {"TILEJIT_CHECK": "off"})
        with environment(sides[UNCHECKED].settings):
            case.ours()
    best = race(sides, effort if threads > 1 else effort._replace(pause=0))
    return Result(
        kind,
        name,
        threads,
        best[OURS],
        {peer: best[peer] for peer in case.eager},
        {peer: best[peer] for peer in compiled},
        best.get(UNCHECKED),
        case.flops,
        case.traffic,
    )
