"""Gives torch a `cuda` device whose memory and kernels are the CPU's.

Its tensors are real CUDA tensors to torch, so devices, views, autograd, autocast and checkpoints
follow torch's own code. Only the kernels and the runtime beneath them are ours.
"""

from __future__ import annotations

import functools


@functools.cache
def install() -> None:
    from tilejit.gpu.pytorch import backend, constructors, generators, kernels, runtime, tools

    for part in (backend, kernels, generators, runtime, constructors, tools):
        part.install()
