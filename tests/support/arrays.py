"""Arrays for the tests. The same shape always gives the same values."""

import ctypes
import mmap

import numpy as np

from tests.support.platforms import IS_WINDOWS


def _forbid_access(address, size):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if IS_WINDOWS:
        assert ctypes.windll.kernel32.VirtualProtect(*pages, 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(*pages, 0) == 0


def whole_numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def normal(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) * 3).astype(dtype)


def random_bytes(shape, dtype):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def saturating_product(a, b, total, depth):
    for k in range(0, a.shape[-1], depth):
        part = a[..., k : k + depth].astype(np.int64) @ b[..., k : k + depth, :].astype(np.int64)
        total = np.clip(total + part, -(1 << 31), (1 << 31) - 1)
    return total


def between_guard_pages(size: int, dtype: np.dtype, at_end: bool) -> np.ndarray:
    """An array that touches one of two pages that no access survives."""
    page, length = mmap.PAGESIZE, size * dtype.itemsize
    inner = -(-length // page) * page
    raw = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for start in (0, page + inner):
        _forbid_access(raw.ctypes.data + start, page)
    return raw[page + (inner - length) * at_end :][:length].view(dtype)
