"""Reads a .npy file as the array for a pointer, without changing any value."""

from __future__ import annotations

import warnings

import numpy as np

from tilejit.errors import LaunchError
from tilejit.harness.storage import Array, from_bits, to_bits, to_numbers
from tilejit.ir import types as t

_TOO_SHORT = "it is shorter than its header says"
_PAST_THE_END = 8  # ERROR_NOT_ENOUGH_MEMORY, from a read-only mapping longer than its file


def read_npy(path: str) -> Array:
    """The file's array, mapped, so that a damaged header cannot drive an allocation."""
    try:
        with open(path, "rb") as file:
            is_npy = file.read(6) == np.lib.format.MAGIC_PREFIX
        if not is_npy:
            raise LaunchError(f"{path} is not a .npy file", notes=["write it with numpy.save"])
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except LaunchError:
        raise
    except OSError as error:
        is_short = getattr(error, "winerror", None) == _PAST_THE_END
        reason = _TOO_SHORT if is_short else error.strerror or str(error)
        raise LaunchError(f"cannot read {path}: {reason}") from None
    except Exception as error:  # a damaged header fails in NumPy, `ast` or `tokenize`, many ways
        reason = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
        if "Python objects" in reason:
            reason = "it holds pickled objects, which tilejit never loads"
        elif "greater than file size" in reason:
            reason = _TOO_SHORT
        elif "'<f1'" in reason:
            reason = "NumPy cannot read float8_e5m2 back; save x.astype('float32') instead"
        raise LaunchError(f"cannot read {path}: {reason}") from None


def _holds_bits(dtype: np.dtype, element: t.Scalar) -> bool:
    """NumPy saves the types that it does not know as raw bytes."""
    if element in (t.E2M1, t.E5M3):
        return dtype == np.uint8  # as in a launch from Python
    raw = dtype.kind == "V" and dtype.names is None and dtype.itemsize == element.bytes
    return raw and element.is_float and not hasattr(np, element.numpy_name)


def _changed(before: Array, after: Array) -> Array:
    """Compared both ways, since int64 against float64 is not exact."""
    with np.errstate(all="ignore"):
        same = (before == after) & (after.astype(before.dtype) == before)
        if before.dtype.kind == "f" and after.dtype.kind == "i":
            same &= before.astype(np.float64) < -float(np.iinfo(after.dtype).min)
        if before.dtype.kind in "iu" and after.dtype.kind == "f":
            same &= after.astype(np.float64) < float(np.iinfo(before.dtype).max + 1)
    return np.asarray(~(same | (before != before) & (after != after)))


def convert(stored: Array, element: t.Scalar, path: str) -> Array:
    """A writable copy in C order and native byte order, of the parameter's element type."""
    dtype = stored.dtype.newbyteorder("=")
    if stored.dtype.kind not in "biuf" and not _holds_bits(dtype, element):
        raise LaunchError(f"{path} holds {stored.dtype}, which cannot be converted to {element}")
    array = np.array(stored, dtype, order="C", ndmin=1)
    if _holds_bits(dtype, element):
        return array if element is t.E2M1 else from_bits(array.view(f"u{element.bytes}"), element)
    if dtype.name.removeprefix("u") == element.numpy_name != "uint8":
        return array  # Tile IR's integers have no sign
    result = from_bits(to_bits(array, element), element)
    after = to_numbers(result, element).reshape(-1)[: array.size].reshape(array.shape)
    changed = _changed(array, after)
    if changed.any():
        index = tuple(int(i) for i in np.unravel_index(changed.argmax(), array.shape))
        raise LaunchError(
            f"{path} holds {dtype.name}, and converting it to {element} would change "
            f"element {list(index)}, which is {array[index]}",
            notes=[f"save the array with {element} values, if that change is what you want"],
        )
    return result
