"""What `tilejit info` and `tilejit cache` say about this installation."""

from __future__ import annotations

import os
import platform
import shutil
from pathlib import Path

import tilejit
from tilejit import settings
from tilejit.errors import counted
from tilejit.runtime.jit import cache

_BUILDS = (
    "rust/standin-*",
    "rust/reader-*",
    "cpp/13.*",
)  # the folders of the Rust and C++ front ends


def installed(distribution: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"


def describe() -> dict[str, str]:
    from tilejit.runtime.jit import llvm

    machine = llvm.runnable_machine(settings.cpu())
    return {
        "tilejit": tilejit.__version__,
        "python": platform.python_version(),
        **{name: installed(name) for name in ("numpy", "llvmlite", "cuda-tile")},
        "llvm": llvm.version(),
        "machine": machine.triple,
        "cpu": machine.cpu,
        "vectors": f"{machine.vector_bytes * 8} bits, {'with' if machine.fma else 'without'} FMA",
        "threads": str(settings.num_threads()),
        "engine": settings.engine(),
        "check": settings.check(),
        "cache": describe_cache(),
    }


def describe_cache() -> str:
    if refusal := cache.refusal():
        return f"{settings.cache_dir()}: {refusal}"
    entries, size = cache.usage()
    return f"{settings.cache_dir()}: {counted(entries, 'file')}, {size / (1 << 20):.1f} MiB"


def clear_cache() -> str:
    removed = cache.clear()
    for folder in (
        path for pattern in _BUILDS for path in Path(settings.cache_dir()).glob(pattern)
    ):
        removed += sum(len(names) for _, _, names in os.walk(folder))
        shutil.rmtree(folder, ignore_errors=True)
    return f"{settings.cache_dir()}: removed {counted(removed, 'file')}"
