"""`pytest --tilejit`. pytest imports this on every run, so it imports nothing itself."""

from __future__ import annotations

from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("tilejit").addoption(
        "--tilejit",
        action="store_true",
        help="run cuTile kernels, torch's cuda device and CuPy on the CPU",
    )


def _start(wanted: bool) -> None:
    if wanted:
        from tilejit.gpu import hooks

        hooks.install()
        hooks.pass_to_children()


def pytest_load_initial_conftests(early_config: Any) -> None:
    """This early, because a conftest.py often asks about the GPU as it is imported."""
    _start(early_config.known_args_namespace.tilejit)


def pytest_configure(config: Any) -> None:
    _start(config.getoption("tilejit"))
    if config.getoption("tilejit"):
        from tilejit.gpu.survey import Survey

        config.pluginmanager.register(Survey(), "tilejit-survey")


def pytest_report_header(config: Any) -> list[str]:
    return ["tilejit: the cuda device is the CPU"] if config.getoption("tilejit") else []
