"""Finds what wheels of tools install, without importing them."""

from __future__ import annotations

import os
import sys

HAS_NVIDIA_WHEELS = sys.platform in ("linux", "win32")


def folders_with(*names: str) -> list[str]:
    """Each folder on Python's path that has them all."""
    folders = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)
    return [f for f in folders if all(os.path.exists(os.path.join(f, name)) for name in names)]
