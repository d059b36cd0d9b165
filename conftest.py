"""Keeps the tests, and every process that they start, out of the user's own cache."""

import os
import tempfile


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="tilejit-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["TILEJIT_CACHE_DIR"] = folder.name
