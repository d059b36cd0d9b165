"""Lets a front end show its launches to the profiler that is running, if any."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

PREFIX = "tilejit::"  # of a launch, among the host's events
record: Callable[[str], AbstractContextManager[Any]] | None = None
