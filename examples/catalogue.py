"""Each cuTile example with inputs and NumPy's answer, for the demo and the parity check.

No size here is a multiple of its tile, and every grid has several blocks.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from examples.atomic_counter import count_positive
from examples.flash_attention import flash_attention
from examples.gemm import gemm
from examples.layer_norm import layer_norm
from examples.loop_add import loop_add
from examples.row_cumsum import row_cumsum
from examples.row_sum import row_sum
from examples.softmax import softmax
from examples.vector_add import vector_add


class Example(NamedTuple):
    launch: Callable[..., None]  # takes the inputs, the output and `stream`
    shapes: list[tuple[int, ...]]  # of the inputs
    reference: Callable[..., Any]
    tolerance: float  # as a share of the result's largest magnitude; 0 asks for equality

    def inputs(self) -> list[np.ndarray]:
        """Values in [-2, 2). NumPy keeps RandomState's stream the same in all its versions."""
        state = np.random.RandomState(0)
        return [state.uniform(-2, 2, shape).astype(np.float32) for shape in self.shapes]

    def expected(self) -> np.ndarray:
        """Computed in float64, and rounded once."""
        exact = np.asarray(self.reference(*(x.astype(np.float64) for x in self.inputs())))
        return exact.astype(np.float32 if exact.dtype.kind == "f" else np.int32)

    def run(self, to_device: Callable[[np.ndarray], Any] = np.asarray, stream: Any = None) -> Any:
        out = to_device(np.zeros_like(self.expected()))
        inputs = [to_device(x) for x in self.inputs()]
        self.launch(*inputs, out, stream=stream)
        return out


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest magnitude; infinite for a NaN or another shape."""
    if actual.shape != expected.shape:
        return math.inf
    difference = float(np.abs(actual.astype(np.float64) - expected).max())
    scale = float(np.abs(expected).max()) or 1.0
    return difference / scale if math.isfinite(difference) else math.inf


def numpy_softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def numpy_layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * weight + bias


def numpy_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool) -> np.ndarray:
    k, v = (x.repeat(q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[3])
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    return numpy_softmax(scores) @ v


EXAMPLES = {
    "vector_add": Example(vector_add, [(10_001,)] * 2, np.add, 0),
    "loop_add": Example(partial(loop_add, times=7), [(3001,)] * 2, lambda a, b: a + 7 * b, 1e-6),
    "row_sum": Example(row_sum, [(37, 1000)], lambda x: x.sum(axis=1), 1e-5),
    "row_cumsum": Example(row_cumsum, [(37, 1000)], lambda x: x.cumsum(axis=1), 1e-5),
    "gemm": Example(gemm, [(300, 170), (170, 203)], np.matmul, 1e-5),
    "softmax": Example(softmax, [(37, 1000)], numpy_softmax, 1e-6),
    "atomic_counter": Example(count_positive, [(100_003,)], lambda x: [np.sum(x > 0)], 0),
    "layer_norm": Example(layer_norm, [(37, 700), (700,), (700,)], numpy_layer_norm, 1e-6),
    "flash_attention": Example(
        flash_attention,
        [(2, 2, 150, 48), (2, 2, 203, 48), (2, 2, 203, 48)],
        partial(numpy_attention, causal=False),
        1e-5,
    ),
    "flash_attention_causal": Example(
        partial(flash_attention, causal=True),
        [(1, 4, 300, 64), (1, 2, 300, 64), (1, 2, 300, 64)],
        partial(numpy_attention, causal=True),
        1e-5,
    ),
}
