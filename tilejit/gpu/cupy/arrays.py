"""CuPy's array, which holds a NumPy one and mixes with none."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilejit.gpu import capsules, graphs, memory
from tilejit.gpu.cupy.runtime import Device, MemoryPointer, allocator, unowned_memory
from tilejit.system import markers

# Besides ufuncs and operators. Many others convert a NumPy array, as `allclose` does.
_ON_THE_DEVICE_ONLY = frozenset(
    [
        "dot",
        "vdot",
        "tensordot",
        "concatenate",
        "stack",
        "vstack",
        "hstack",
        "where",
        "copyto",
        "array_equal",
    ]
)
_IN_PLACE = frozenset(
    ["copyto", "fill", "fill_diagonal", "put", "putmask", "place", "at", "__setitem__"]
)
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_OPERATORS = "lt le eq ne gt ge neg pos abs invert divmod rdivmod"
_TO_THE_HOST = ("item", "tolist", "tobytes", "__str__", "__repr__", "__format__")
_NUMBERS = ("__bool__", "__int__", "__float__", "__complex__", "__index__")


class ndarray:
    device, __array_priority__, __hash__ = Device(), 100, None  # type: ignore[assignment]
    _tilejit_host: Any
    _allocation: memory.Allocation | None = None

    def __init__(
        self,
        shape: Any,
        dtype: Any = float,
        memptr: Any = None,
        strides: Any = None,
        order: Any = "C",
    ) -> None:
        if memptr is None:
            vars(self).update(vars(call(marked(np.empty), (shape, dtype, order), {})))
            return
        size = memptr.mem.ptr + memptr.mem.size - memptr.ptr
        data = _described({"data": (memptr.ptr, False), "shape": (size,), "typestr": "|u1"}, memptr)
        self._tilejit_host = np.ndarray(shape, dtype, data, 0, strides, order)

    def get(self, stream: Any = None, order: Any = "C", out: Any = None, **_: Any) -> Any:
        graphs.forbid("copying to the host")
        if out is None:
            return np.array(self._tilejit_host, order=order)
        np.copyto(out, self._tilejit_host, casting="no")
        return out

    def set(self, arr: Any, stream: Any = None) -> None:
        if not isinstance(arr, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        graphs.submit(functools.partial(np.copyto, self._tilejit_host, arr, casting="no"))

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(unowned_memory(self._tilejit_host.ctypes.data, self.nbytes, self), 0)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {**self._tilejit_host.__array_interface__, "stream": None}

    def __dlpack__(self, *, stream: Any = None, dl_device: Any = None, **options: Any) -> Any:
        if dl_device and dl_device[0] == capsules.HOST:
            return self.get().__dlpack__(max_version=options.get("max_version"))
        return capsules.relabel(self._tilejit_host.__dlpack__(**options), capsules.DEVICE)

    toDlpack = __dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsules.DEVICE, 0

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(getattr(ufunc, method), args, kwargs, is_strict=True)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs, is_strict=True)

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        is_open = any(each is ... for each in key)  # then even one element comes as a view
        return call(np.ndarray.__getitem__, (self, key if is_open else (*key, ...)), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        call(np.ndarray.__setitem__, (self, key, value), {})

    def __len__(self) -> int:
        return len(self._tilejit_host)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return upload, (np.asarray, self.get())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "ctypes" or not hasattr(np.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        if callable(method := getattr(np.ndarray, name)):
            return lambda *args, **kwargs: call(method, (self, *args), kwargs)
        return wrapped(getattr(self._tilejit_host, name), [self])


def _operator(name: str) -> Callable[..., Any]:
    method = getattr(np.ndarray, name)
    return lambda *args: call(method, args, {}, is_strict=True)


def _reader(name: str) -> Callable[..., Any]:
    def read(self: ndarray, *args: Any) -> Any:
        graphs.forbid("reading an array on the host")
        return getattr(self._tilejit_host, name)(*args)

    return read


for _name in [
    *(side + each for each in _ARITHMETIC.split() for side in ("", "r", "i")),
    *_OTHER_OPERATORS.split(),
]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _name in _TO_THE_HOST + _NUMBERS:
    setattr(ndarray, _name, _reader(_name))


def wrapped(value: Any, sources: list[ndarray], is_borrowed: bool = False) -> Any:
    """CuPy gives its own arrays where NumPy gives arrays or scalars."""
    if isinstance(value, tuple | list):
        items = [wrapped(each, sources) for each in value]
        return type(value)(items) if type(value) in (tuple, list) else type(value)(*items)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    for source in sources:
        if value is source._tilejit_host:
            return source
    new = object.__new__(ndarray)
    new._tilejit_host = host = np.asarray(value)
    if viewed := [each for each in sources if np.may_share_memory(host, each._tilejit_host)]:
        new._allocation = viewed[0]._allocation
    elif host.nbytes and not is_borrowed:
        new._allocation = memory.Allocation(allocator, host.ctypes.data, host.nbytes)
    return new


def _unwrapped(value: Any, sources: list[ndarray], is_strict: bool) -> Any:
    if isinstance(value, ndarray):
        sources.append(value)
        return value._tilejit_host
    if is_strict and isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}: CuPy and NumPy arrays do not mix")
    if type(value) in (tuple, list):
        return type(value)(_unwrapped(each, sources, is_strict) for each in value)
    return value


def call(
    function: Callable[..., Any], args: Any, kwargs: dict[str, Any], is_strict: bool = False
) -> Any:
    """A function of NumPy's, on CuPy's arrays."""
    name, sources = getattr(function, "__name__", ""), list[ndarray]()
    is_strict |= isinstance(function, np.ufunc) or name in _ON_THE_DEVICE_ONLY
    given = _unwrapped(tuple(args), sources, is_strict)
    named = {key: _unwrapped(value, sources, is_strict) for key, value in kwargs.items()}

    def work() -> Any:
        with np.errstate(all="ignore"):  # a GPU warns of nothing
            return function(*given, **named)

    if not graphs.capturing:
        return wrapped(work(), sources)
    outs = kwargs.get("out", args[-1] if len(args) > getattr(function, "nin", len(args)) else None)
    is_update = name[3:-2] in _ARITHMETIC.split() and name.startswith("__i")
    if outs is not None or is_update or name in _IN_PLACE:
        graphs.submit(work)
        return args[0] if is_update else outs[0] if type(outs) is tuple and len(outs) == 1 else outs
    return _captured(work, sources)


def _captured(work: Callable[[], Any], sources: list[ndarray]) -> Any:
    """It runs once to give the results' shapes. Their values come with a replay."""
    result = wrapped(work(), sources)
    for number, each in enumerate(result if isinstance(result, tuple) else [result]):
        if isinstance(each, ndarray) and all(
            each._allocation is not x._allocation for x in sources
        ):

            def replay(target: Any = each._tilejit_host, number: int = number) -> None:
                np.copyto(target, work()[number] if isinstance(result, tuple) else work())

            graphs.submit(replay)
            _mark(each._tilejit_host)
    return result


def _mark(array: Any) -> Any:
    if array.flags.forc:
        markers.mark(array.ctypes.data, array.nbytes, array.dtype.kind, array.itemsize)
    return array


def marked(make: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: _mark(make(*args, **kwargs))


def _described(interface: dict[str, Any], owner: Any) -> Any:
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}, owner=owner))


def upload(
    convert: Callable[..., Any], source: Any, *args: Any, blocking: bool = False, **kwargs: Any
) -> Any:
    """Another library's array on the device is shared, and the host's memory is copied."""
    if not isinstance(source, ndarray) and hasattr(source, "__cuda_array_interface__"):
        source = wrapped(_described(source.__cuda_array_interface__, source), [], is_borrowed=True)
    if not isinstance(source, ndarray | list | tuple):
        source = np.array(source, order="K")
    return call(convert, (source, *args), kwargs)


def from_dlpack(source: Any, **_: Any) -> ndarray:
    if hasattr(source, "__dlpack__") and source.__dlpack_device__()[0] == capsules.HOST:
        raise BufferError("CuPy cannot import an array that is on the CPU")
    capsule = source.__dlpack__(max_version=(1, 0)) if hasattr(source, "__dlpack__") else source
    host = SimpleNamespace(__dlpack__=lambda **_: capsules.relabel(capsule, capsules.HOST))
    return wrapped(np.from_dlpack(host), [], is_borrowed=True)
