"""Timing rivals fairly on a noisy machine: take turns, and keep each one's best."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

Call = Callable[[], Any]
MOST_PAUSES = 50
OUTCLASSED = 2.5  # a peer this many times slower than its rivals sits out the later rounds


class Effort(NamedTuple):
    rounds: int
    turn: float  # seconds for which one side repeats its call
    pause: float  # before each turn, and again while the last side's idle workers still spin


class Side(NamedTuple):
    call: Call
    settings: Mapping[str, str] = {}
    league: str | None = None  # only a side that is in a league can be outclassed


@contextlib.contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    with mock.patch.dict(os.environ, settings) if settings else contextlib.nullcontext():
        yield


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def wait_until_idle(pause: float) -> None:
    for _ in range(MOST_PAUSES if pause else 0):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return


def race(sides: Mapping[str, Side], effort: Effort) -> dict[str, float]:
    """The shortest call of each side, in seconds. Noise only ever adds time."""
    best = dict.fromkeys(sides, math.inf)
    running = list(sides)
    for number in range(effort.rounds):
        for name in running:
            wait_until_idle(effort.pause)
            with environment(sides[name].settings):
                spent = 0.0
                while not spent or spent < effort.turn:
                    taken = seconds(sides[name].call)
                    spent += taken
                    best[name] = min(best[name], taken)
        running.reverse()
        if number:  # one bad turn is not enough
            running = [name for name in running if not _outclassed(name, sides, best)]
    return best


def _outclassed(name: str, sides: Mapping[str, Side], best: Mapping[str, float]) -> bool:
    league = sides[name].league
    rivals = [best[other] for other in sides if sides[other].league == league]
    return league is not None and best[name] > OUTCLASSED * min(rivals)
