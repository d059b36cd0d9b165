"""Keeps the tests, and the processes that they start, independent of how they were run."""

import gc
import os
import signal
import tempfile
import threading


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="tilejit-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["TILEJIT_CACHE_DIR"] = folder.name
    os.environ["TILEJIT_VERIFY"] = "1"
    os.environ["TILEJIT_SPECIALIZE"] = "always"  # or a test's path would depend on earlier ones
    os.environ.pop("PYTEST_ADDOPTS", None)  # some tests run pytest themselves
    # Idle threads of NumPy and torch would spin on the cores that the other workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    if os.environ.get("TILEJIT_TEST_LONG") and config.getoption("timeout", None) is None:
        config.option.timeout = 3600  # those runs outlast the usual limit
    # A shell's background job ignores Ctrl-C, and so would the tests that send it.
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that torch and transformers import
