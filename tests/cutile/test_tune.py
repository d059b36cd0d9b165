"""`ct.tune` with no GPU."""

import cuda.tile as ct
import numpy as np
import pytest

from tests.support.cutile import axpb, since


def search(tiles, out):
    x = np.arange(64, dtype=np.float32)
    return ct.tune.exhaustive_search(
        tiles, None, lambda tile: (64 // tile,), axpb, lambda tile: (x, out, 2.0, 1, tile)
    )


def test_every_configuration_runs_and_is_timed():
    out = np.zeros(64, np.float32)
    result = search([3, 16, 32], out)  # a tile of 3 does not compile
    assert [failure[0] for failure in result.failures] == [3]
    assert sorted(m.config for m in result.successes) == [16, 32]
    assert all(m.mean_us > 0 and 3 <= m.num_samples <= 100 for m in result.successes)
    np.testing.assert_array_equal(out, np.arange(64) * 2 + 1)


def test_first_stops_at_the_first_that_runs(monkeypatch):
    out = np.zeros(64, np.float32)
    failures = search([3, 16], out).failures
    monkeypatch.setenv("TILEJIT_TUNE", "first")
    result = search([3, 32, 16], out)
    assert [(m.config, m.num_samples) for m in result.successes] == [(32, 1)]
    assert result.best.config == 32 and result.failures == failures
    with pytest.raises(ValueError, match="No valid config"):
        search([3], out)


@since(1, 6)
def test_a_configuration_that_never_ends_is_stopped():
    @ct.kernel
    def wait(flag):
        while ct.atomic_add(flag, 0, 0) == 1:
            pass

    result = ct.tune.exhaustive_search(
        [1, 0],
        None,
        lambda _: (1,),
        wait,
        lambda flag: (np.full(1, flag, np.int32),),
        single_run_timeout_sec=0.5,
    )
    [(config, kind, _)] = result.failures
    assert (result.best.config, config, kind.__name__) == (0, 1, "TileLaunchTimeoutError")
