"""A `cupy` backed by NumPy, for where the real one cannot run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tilejit.gpu import device as gpu
from tilejit.gpu.device import always, nothing
from tilejit.system.memory import physical_bytes

_CUDA_CODE = ("RawKernel", "RawModule", "ElementwiseKernel", "ReductionKernel")


class Device(gpu.Scope):
    id = 0
    compute_capability = "{}{}".format(*gpu.CAPABILITY)

    def __init__(self, device: Any = None) -> None:
        gpu.check_index(None if device is None else int(device))

    def __int__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device)

    def __hash__(self) -> int:
        return 0

    @property
    def attributes(self) -> dict[str, int]:
        return {"MultiProcessorCount": gpu.processors()}

    @property
    def mem_info(self) -> tuple[int, int]:
        return physical_bytes(), physical_bytes()


class ndarray(np.ndarray[Any, Any]):
    device: Any = Device()

    def get(self, stream: Any = None, order: Any = "C", out: Any = None, **_: Any) -> Any:
        if out is None:
            return np.array(self, order=order)
        np.copyto(out, self, casting="no")
        return out

    def set(self, arr: Any, stream: Any = None) -> None:
        np.copyto(self, arr, casting="no")

    @property
    def data(self) -> Any:
        return SimpleNamespace(ptr=self.ctypes.data, device=self.device, device_id=0)

    def __getitem__(self, key: Any) -> Any:
        return _on_device(super().__getitem__(key))

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def _on_device(value: Any) -> Any:
    """CuPy gives its own arrays where NumPy gives arrays or scalars."""
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, ndarray):
        return np.asarray(value).view(ndarray)
    return type(value)(map(_on_device, value)) if type(value) in (tuple, list) else value


class _Function:
    """A NumPy function whose results are CuPy arrays. A ufunc keeps its methods."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _on_device(self._function(*args, **kwargs))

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
        values = draw(*args, **kwargs)
        if values is None:
            return None
        result = np.asarray(values, dtype)
        if dtype and name in ("rand", "random", "random_sample"):  # rounding must not reach 1
            np.minimum(result, np.nextafter(result.dtype.type(1), result.dtype.type(0)), out=result)
        return _on_device(result)

    return sample


class _Generator:
    def __init__(self, make: Callable[..., Any], seed: Any = None) -> None:
        self._source = make(seed)

    def __getattr__(self, name: str) -> Any:
        return _sampler(object.__getattribute__(self, "_source"), name)


def asnumpy(a: Any, stream: Any = None, order: Any = "C", out: Any = None, **_: Any) -> Any:
    return a.get(order=order, out=out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def _uploading(convert: Callable[..., Any]) -> Callable[..., Any]:
    """A host array is copied, as it would be on its way to a GPU."""

    def upload(a: Any, *args: Any, blocking: bool = False, **kwargs: Any) -> Any:
        result = convert(a, *args, **kwargs)
        from_host = isinstance(a, np.ndarray) and not isinstance(a, ndarray)
        if from_host and np.may_share_memory(a, result):
            return _on_device(result.copy(order="K"))
        return _on_device(result)

    return upload


def _define(module: ModuleType, lookup: Callable[[str], Any] | None, **names: Any) -> ModuleType:
    def find(name: str) -> Any:
        if lookup and not name.startswith("_"):
            try:
                return vars(module).setdefault(name, lookup(name))
            except AttributeError:
                pass
        raise AttributeError(f"tilejit's CuPy, which NumPy backs, has no {module.__name__}.{name}")

    vars(module).update(names, __getattr__=find, __path__=[])
    sys.modules[module.__name__] = module
    return module


def _submodule(name: str, lookup: Callable[[str], Any] | None = None, **names: Any) -> ModuleType:
    return _define(ModuleType(f"cupy.{name}"), lookup, **names)


def _from(source: ModuleType) -> Callable[[str], Any]:
    return lambda name: _adapted(getattr(source, name))


def _cuda() -> ModuleType:
    major, minor = gpu.CAPABILITY
    properties = {"name": gpu.NAME.encode(), "major": major, "minor": minor}
    runtime = _submodule(
        "cuda.runtime",
        getDevice=always(0),
        getDeviceCount=always(1),
        setDevice=gpu.check_index,
        deviceSynchronize=nothing,
        getDeviceProperties=lambda device: (
            properties
            | {"multiProcessorCount": gpu.processors(), "totalGlobalMem": physical_bytes()}
        ),
    )
    stream = type("Stream", (gpu.Stream,), {"null": gpu.DEFAULT_STREAM, "ptds": gpu.DEFAULT_STREAM})
    streams: dict[str, Any] = {
        "Stream": stream,
        "ExternalStream": stream,
        "Event": gpu.Event,
        "get_current_stream": always(gpu.DEFAULT_STREAM),
        "get_elapsed_time": gpu.Event.elapsed_time,
    }
    return _submodule(
        "cuda",
        runtime=runtime,
        stream=_submodule("cuda.stream", None, **streams),
        device=_submodule("cuda.device", Device=Device),
        Device=Device,
        Graph=gpu.refusal("CUDA graphs"),
        is_available=always(True),
        **streams,
    )


def fill(cupy: ModuleType) -> None:
    """Turn an empty module into `cupy`."""
    import numpy.testing

    random = _submodule(
        "random",
        functools.partial(_sampler, np.random),
        default_rng=functools.partial(_Generator, np.random.default_rng),
        RandomState=functools.partial(_Generator, np.random.RandomState),
    )
    pool = SimpleNamespace(free_all_blocks=nothing, used_bytes=always(0), total_bytes=always(0))
    conversions = ("asarray", "asanyarray", "ascontiguousarray", "asfortranarray")
    _define(
        cupy,
        _from(np),
        __version__="0+tilejit",
        ndarray=ndarray,
        asnumpy=asnumpy,
        is_available=always(True),
        get_array_module=lambda *args: cupy if any(isinstance(a, ndarray) for a in args) else np,
        get_default_memory_pool=always(pool),
        get_default_pinned_memory_pool=always(pool),
        cuda=_cuda(),
        random=random,
        testing=_submodule("testing", functools.partial(getattr, numpy.testing)),
        linalg=_submodule("linalg", _from(np.linalg)),
        fft=_submodule("fft", _from(np.fft)),
        **{name: _uploading(getattr(np, name)) for name in conversions},
        **{name: gpu.refusal(f"CUDA C++ code (cupy.{name})") for name in _CUDA_CODE},
    )
