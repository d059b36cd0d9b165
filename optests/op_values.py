"""Element types for tests: exact values to memory and back, with no help from tilejit."""

from __future__ import annotations

import ml_dtypes
import numpy as np

INTS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
_DTYPES = {
    "i1": np.uint8,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "tf32": np.float32,
    "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f8E5M3FNU": np.uint8,
    "f4E2M1FN": np.uint8,
}
STORABLE = tuple(_DTYPES)
_TF32_BITS = np.uint32(0xFFFFE000)
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
# The types that NumPy cannot hold as kernels store them: the value of each code.
_TABLES = {
    "f4E2M1FN": np.concatenate([_E2M1, -_E2M1]),
    "f8E5M3FNU": np.array(
        [(code % 8 + 8 * (code > 7)) * 2.0 ** (max(code // 8, 1) - 18) for code in range(255)]
        + [np.nan]
    ),
}


def dtype_of(element: str) -> np.dtype:
    return np.dtype(_DTYPES[element])


def limits_of(element: str) -> dict[str, float]:
    """The names that a case may use for the landmarks of a type."""
    if element in INTS:
        bits = INTS[element]
        return {"bits": bits, "min": -(1 << bits - 1), "max": (1 << bits - 1) - 1}
    if element in _TABLES:
        return {"max": float(np.nanmax(_TABLES[element]))}
    info = ml_dtypes.finfo(_DTYPES[element])
    names = {"eps": "eps", "max": "max", "tiny": "smallest_subnormal", "normal": "smallest_normal"}
    return {name: float(getattr(info, field)) for name, field in names.items()}


def same_numbers(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where they are equal. The sign of a zero counts, and all NaNs are alike."""
    return ((a == b) & (np.signbit(a) == np.signbit(b))) | ((a != a) & (b != b))


def to_memory(values: np.ndarray, element: str, exact: bool = True) -> np.ndarray:
    """A flat array as a kernel stores it. With `exact`, no value may be rounded."""
    dtype, values = dtype_of(element), np.ravel(values)
    if element in INTS:
        bits, whole = 8 * dtype.itemsize, [int(value) for value in values]
        assert all(-(1 << bits - 1) <= n < 1 << bits for n in whole), f"{whole} overflow {element}"
        return np.array([n % (1 << bits) for n in whole], f"u{dtype.itemsize}").view(dtype)
    values = values.astype(np.float64)
    if element in _TABLES:
        stored = same_numbers(values[:, None], _TABLES[element]).argmax(axis=1).astype(dtype)
        if element == "f4E2M1FN":
            stored = stored[::2] | stored[1::2] << 4
    else:
        with np.errstate(over="ignore"):
            stored = values.astype(dtype)
    fits = same_numbers(from_memory(stored, element), values)
    assert not exact or fits.all(), f"{element} cannot hold {values[~fits]}"
    return stored


def from_memory(stored: np.ndarray, element: str) -> np.ndarray:
    """The values in a flat array: integers as they are, floats as f64."""
    if element in INTS:
        return stored
    if element == "f4E2M1FN":
        stored = np.stack([stored & 15, stored >> 4], axis=-1).ravel()
    if element in _TABLES:
        return _TABLES[element][stored]
    if element == "tf32":
        stored = (stored.view(np.uint32) & _TF32_BITS).view(np.float32)
    with np.errstate(invalid="ignore"):
        return stored.astype(np.float64)
