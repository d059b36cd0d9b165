"""Tests written as for a GPU, which tests/gpu runs under `pytest --tilejit`."""
