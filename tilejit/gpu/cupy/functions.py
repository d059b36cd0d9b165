"""The `cupy` module: NumPy's functions, with CuPy's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tilejit.gpu.cupy import runtime
from tilejit.gpu.cupy.arrays import call, from_dlpack, marked, ndarray, upload
from tilejit.gpu.device import always, refusal
from tilejit.gpu.modules import define, submodule

_CUDA_CODE = ("RawKernel", "RawModule", "ElementwiseKernel", "ReductionKernel")
_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray")


class _Function:
    """A ufunc keeps its methods."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self._function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return _adapted(getattr(self._function, name))


def _adapted(value: Any) -> Any:
    return _Function(value) if callable(value) and not isinstance(value, type) else value


def _sampler(source: Any, name: str) -> Any:
    """CuPy's random functions all take `dtype`, and give an array even for one number."""
    draw = getattr(source, name)
    if not callable(draw) or isinstance(draw, type):
        return draw

    def sample(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        if dtype and name in ("integers", "randint"):
            kwargs["dtype"] = dtype
        if (values := draw(*args, **kwargs)) is None:
            return None
        result = np.asarray(values, dtype)
        if dtype and name in ("rand", "random", "random_sample"):  # rounding must not reach 1
            np.minimum(result, np.nextafter(result.dtype.type(1), result.dtype.type(0)), out=result)
        return result

    return _Function(sample)


class _Generator:
    def __init__(self, make: Callable[..., Any], seed: Any = None) -> None:
        self._source = make(seed)

    def __getattr__(self, name: str) -> Any:
        return _sampler(object.__getattribute__(self, "_source"), name)


def _random() -> ModuleType:
    state = np.random.RandomState()  # apart from NumPy's own
    return submodule(
        "cupy.random",
        functools.partial(_sampler, state),
        default_rng=functools.partial(_Generator, np.random.default_rng),
        RandomState=functools.partial(_Generator, np.random.RandomState),
    )


def asnumpy(a: Any, stream: Any = None, order: Any = "C", out: Any = None, **_: Any) -> Any:
    if hasattr(a, "__cuda_array_interface__"):
        return upload(np.asarray, a).get(order=order, out=out)
    return np.asarray(a, order=order)


def _from(source: ModuleType) -> Callable[[str], Any]:
    return lambda name: _adapted(getattr(source, name))


def fill(cupy: ModuleType) -> None:
    import numpy.testing

    define(
        cupy,
        _from(np),
        __version__="0+tilejit",
        ndarray=ndarray,
        asnumpy=asnumpy,
        empty=_Function(marked(np.empty)),
        empty_like=_Function(marked(np.empty_like)),
        from_dlpack=from_dlpack,
        fromDlpack=from_dlpack,
        is_available=always(True),
        get_array_module=lambda *args: cupy if any(isinstance(a, ndarray) for a in args) else np,
        get_default_memory_pool=runtime.pool,
        get_default_pinned_memory_pool=runtime.pool,
        cuda=runtime.cuda_module(),
        random=_random(),
        testing=submodule("cupy.testing", _from(numpy.testing)),
        linalg=submodule("cupy.linalg", _from(np.linalg)),
        fft=submodule("cupy.fft", _from(np.fft)),
        **{name: functools.partial(upload, getattr(np, name)) for name in _CONVERSIONS},
        **{name: refusal(f"CUDA C++ code (cupy.{name})") for name in _CUDA_CODE},
    )
