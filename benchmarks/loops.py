"""The same work as plain loops, for Numba."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def softmax(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    for row in numba.prange(x.shape[0]):
        peak, total = x[row, 0], np.float32(0)
        for column in range(x.shape[1]):
            peak = max(peak, x[row, column])
        for column in range(x.shape[1]):
            out[row, column] = np.exp(x[row, column] - peak)
            total += out[row, column]
        for column in range(x.shape[1]):
            out[row, column] /= total
    return out


def rms_norm(x: np.ndarray, weight: np.ndarray, out: np.ndarray, epsilon: float) -> np.ndarray:
    for row in numba.prange(x.shape[0]):
        squares = np.float32(0)
        for column in range(x.shape[1]):
            squares += x[row, column] * x[row, column]
        scale = np.float32(1 / np.sqrt(squares / x.shape[1] + epsilon))
        for column in range(x.shape[1]):
            out[row, column] = x[row, column] * scale * weight[column]
    return out


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    for row in numba.prange(a.shape[0]):
        for column in range(b.shape[1]):
            out[row, column] = 0
        for k in range(a.shape[1]):
            for column in range(b.shape[1]):
                out[row, column] += a[row, k] * b[k, column]
    return out


@functools.cache
def fastest(loops: Callable[..., Any]) -> Callable[..., Any]:
    return numba.njit(parallel=True, fastmath=True, error_model="numpy")(loops)
