"""`ct.tune` on the CPU: real timings, fewer repeats, and TILEJIT_TUNE."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

from tilejit import settings
from tilejit.cutile import versions
from tilejit.cutile.launcher import prepare
from tilejit.errors import KernelError
from tilejit.launch import timed_out

# In place of the tuner's own, which suit kernels a hundred times quicker and far less noisy.
LIMITS = {
    "_MAX_MEASURE_TIME_US": 200_000,
    "_MAX_REPEATS": 100,
    "_MIN_REPEATS": 3,
    "_BATCH_REPEATS": 3,
    "_WARM_UP_REPEATS": 1,
    "_WARM_UP_STEPS": 1,
}


def _time(grid: Any, kernel: Any, args: Any, timeout: float | None) -> float:
    compiled, ready, _ = prepare(grid, kernel, args)
    ready = ready._replace(timeout=timeout)
    run = compiled.repeater(ready)  # this compiles, which must not be timed
    start = time.perf_counter()
    if run:
        run(*ready.grid, *ready.values)
    else:
        compiled.run(ready)
    return (time.perf_counter() - start) * 1e6


def benchmark(stream: Any, grid: Any, kernel: Any, args: Any, flush_l2: bool = True) -> float:
    """Launch once, and return the microseconds that it took."""
    return _time(grid, kernel, args, None)


def benchmark_with_timeout(
    stream: Any, grid: Any, kernel: Any, args: Any, timeout_sec: float, flush_l2: bool = True
) -> tuple[float, None]:
    """A kernel on the CPU can be stopped, so this needs no subprocess."""
    try:
        return _time(grid, kernel, args, timeout_sec), None
    except KernelError as error:
        if error.message != timed_out(timeout_sec).message:
            raise
        raise versions.load().tune._tune_utils.TileLaunchTimeoutError(error.message) from None


def with_first_mode(search: Callable[..., Any]) -> Callable[..., Any]:
    """`exhaustive_search`, which under TILEJIT_TUNE=first stops at a configuration that runs."""

    @functools.wraps(search)
    def exhaustive_search(*args: Any, **kwargs: Any) -> Any:
        if settings.tune() == "first":
            given = inspect.signature(search).bind(*args, **kwargs).arguments
            if result := _first_that_runs(given):
                return result
        return search(*args, **kwargs)  # which also reports that none runs

    return exhaustive_search


def _first_that_runs(given: dict[str, Any]) -> Any:
    tile = versions.load()
    tuner, failures = tile.tune._tune, []
    hints_for, timeout = given.get("hints_fn"), given.get("single_run_timeout_sec")
    for config in given["search_space"]:
        kernel, grid = given["kernel"], given["grid_fn"](config)
        kernel = kernel if isinstance(kernel, tile.kernel) else kernel(config)
        kernel = kernel.replace_hints(**(hints_for(config) if hints_for else {}))
        try:
            call = given["stream"], grid, kernel, given["args_fn"](config)
            taken = (
                benchmark_with_timeout(*call, timeout)[0] if timeout else tuner._benchmark(*call)
            )
        except Exception as error:  # as in a full search, any failure rules out one configuration
            failures.append(versions.tuning_failure(config, error))
            continue
        best = tuner.Measurement(config=config, mean_us=taken, num_samples=1, error_margin_us=0.0)
        result = tuner.TuningResult(best=best, successes=(best,), failures=tuple(failures))
        if not given.get("quiet"):
            print(result)
        return result
    return None
