"""The device's random generators. Their numbers are neither the host's nor a real GPU's."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

import torch

from tilejit.gpu.device import check_index
from tilejit.gpu.pytorch.sides import GPU, Key

_HostGenerator = torch.Generator
_SALT = 0x5DEECE66D  # one seed gives other numbers on a GPU than on the host
_DEFAULT_SEED = 67280421310721
_lock = threading.Lock()
_library = torch.library.Library("aten", "IMPL")
_by_address: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class _Engine(_HostGenerator):  # type: ignore[misc,valid-type]
    """Unlike its base, it can be referred to weakly."""


class DeviceGenerator(_HostGenerator):  # type: ignore[misc,valid-type]
    """To torch's core it is only a handle, so that a kernel for the host can refuse it."""

    device = GPU

    def __new__(cls) -> Self:
        self = super().__new__(cls)
        self.engine = _by_address[self._cdata] = _Engine()
        return self.manual_seed(_DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Self:
        self.engine.manual_seed(seed % (1 << 64) ^ _SALT)
        return self

    def initial_seed(self) -> int:
        return self.engine.initial_seed() ^ _SALT

    def seed(self) -> int:
        return self.engine.seed() ^ _SALT

    def get_state(self) -> Any:
        return self.engine.get_state()

    def set_state(self, state: Any) -> Self:
        self.engine.set_state(state)
        return self

    def clone_state(self) -> DeviceGenerator:
        return DeviceGenerator().set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (), self.get_state()

    __setstate__ = set_state


default = DeviceGenerator()


def draw(kernel: Callable[..., Any], place: int | str | None, *args: Any, **kwargs: Any) -> Any:
    """`place` is that of the kernel's argument for a generator, if it has one."""
    if place is None:
        with _lock:
            hosts = torch.default_generator.get_state()
            torch.default_generator.set_state(default.get_state())
            try:
                return kernel(*args, **kwargs)
            finally:
                default.set_state(torch.default_generator.get_state())
                torch.default_generator.set_state(hosts)
    is_positional = isinstance(place, int) and place < len(args)
    given = args[int(place)] if is_positional else kwargs.get("generator")
    engine = default.engine if given is None else _by_address.get(given._cdata)
    if engine is None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if is_positional:
        return kernel(*(engine if n == place else x for n, x in enumerate(args)), **kwargs)
    return kernel(*args, **kwargs | {"generator": engine})


def _refuse_on_the_host(op: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    given = (x for x in (*args, *kwargs.values()) if isinstance(x, _HostGenerator))
    if not keys.has(Key.CUDA) and any(each._cdata in _by_address for each in given):
        raise RuntimeError("Expected a 'cpu' device type for generator but found 'cuda'")
    return op.redispatch(keys.remove(Key.BackendSelect), *args, **kwargs)


@functools.cache
def _watch_the_host() -> None:
    """A factory needs no watching, because it draws through one of these."""
    for schema in torch._C._jit_get_all_schemas():
        names, name = {each.name for each in schema.arguments}, schema.name.removeprefix("aten::")
        if "generator" in names and "layout" not in names and name != schema.name:
            op = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
            if torch._C._dispatch_has_kernel(op.name()) and op.has_kernel_for_dispatch_key(Key.CPU):
                _library.impl(
                    op,
                    functools.partial(_refuse_on_the_host, op),
                    "BackendSelect",
                    with_keyset=True,
                )


class _EitherSide(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_EitherSide):  # type: ignore[misc,valid-type]
    def __new__(cls, device: Any = "cpu") -> Any:
        device = GPU if type(device) is int else torch.device(device or "cpu")
        if device.type != "cuda":
            return _HostGenerator(device)
        check_index(device.index)
        _watch_the_host()
        return DeviceGenerator()


def install() -> None:
    torch.Generator, torch.cuda.default_generators = Generator, (default,)
