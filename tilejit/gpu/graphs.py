"""CUDA graphs. While one is captured, all the device's work is listed and none is done."""

from __future__ import annotations

from collections.abc import Callable

Work = Callable[[], object]
capturing: Graph | None = None


class CaptureError(RuntimeError):
    pass


class Graph:
    def __init__(self) -> None:
        self.work: list[Work] = []
        self.is_ready = self.is_spoilt = False

    def begin(self, stream: int) -> None:
        global capturing
        if not stream:
            raise CaptureError("CUDA graphs must be captured on a non-default stream")
        forbid("beginning another capture")
        self.work, self.is_ready, self.is_spoilt, capturing = [], False, False, self

    def end(self) -> None:
        global capturing
        if capturing is not self:
            raise CaptureError("this graph is not being captured")
        capturing = None
        if self.is_spoilt:
            raise CaptureError("operation failed due to a previous error during capture")
        self.is_ready = True

    def replay(self) -> None:
        if not self.is_ready:
            raise CaptureError("a graph cannot be replayed without a successful capture")
        for work in self.work:
            submit(work)


def submit(work: Work) -> None:
    if capturing:
        capturing.work.append(work)
    else:
        work()


def forbid(what: str) -> None:
    """For what waits for the device. As in CUDA, the capture then fails too."""
    if capturing:
        capturing.is_spoilt = True
        raise CaptureError(f"operation not permitted when stream is capturing: {what}")
