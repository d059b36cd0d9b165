"""Makes torch's C++ core accept a CUDA device, with no driver and in the CPU's build too."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from tilejit.errors import UnsupportedError
from tilejit.gpu.device import always, nothing
from tilejit.system import cxx

# Places in the virtual table of at::AcceleratorHooksInterface, after its destructors.
_IS_BUILT, _HAS_PRIMARY_CONTEXT, _INIT = (cxx.DESTRUCTORS + n for n in (0, 2, 3))
_TABLE_HEAD, _MOST_METHODS = 2, 64  # words
_Method = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)


def _keep(value: Any) -> Any:
    """torch may use it until the process ends, and holds no reference."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _register_guard() -> None:
    """One that is written in Python can be registered for PrivateUse1 alone, so it is moved."""
    kinds = torch._C._autograd.DeviceType
    cuda, private = int(kinds.CUDA), int(kinds.PrivateUse1)

    class Guard(torch._C._acc.DeviceGuard):
        def type_(self) -> Any:
            return kinds.CUDA

    registry = cxx.address(
        torch._C.__file__,
        "_ZN3c104impl26device_guard_impl_registryE",
        "c10.dll",
        "?device_guard_impl_registry@impl@c10@@3V?$array@U?$atomic@PEBUDeviceGuardImplInterface@"
        f"impl@c10@@@std@@$0{cxx.microsoft_number(private + 1)}@std@@A",
    )
    guards = (ctypes.c_void_p * (private + 1)).from_address(registry)
    theirs, guards[private] = guards[private], None
    torch._C._acc.register_python_privateuseone_device_guard(_keep(Guard()))
    guards[cuda], guards[private] = guards[private], theirs


def _answer(device: str, answers: dict[int, bool]) -> None:
    """Gives a device's hooks a virtual table of their own, in which these methods are constant."""
    name = f"get{device}Hooks"
    symbols = (
        f"_ZN2at6detail{len(name)}{name}Ev",
        "torch_cpu.dll",
        f"?{name}@detail@at@@YAAEBU{device}HooksInterface@2@XZ",
    )
    hooks = ctypes.CFUNCTYPE(ctypes.c_void_p)(cxx.address(torch._C.__file__, *symbols))()
    pointer, head = (
        ctypes.c_size_t.from_address(hooks),
        _TABLE_HEAD * ctypes.sizeof(ctypes.c_void_p),
    )
    table = _keep((ctypes.c_void_p * _MOST_METHODS)())
    ctypes.memmove(table, pointer.value - head, ctypes.sizeof(table))
    for place, value in answers.items():
        table[_TABLE_HEAD + place] = ctypes.cast(_keep(_Method(always(value))), ctypes.c_void_p)
    pointer.value = ctypes.addressof(table) + head


def _become_the_accelerator() -> None:
    """Autograd runs on no other device, and CUDA's own hooks would need a driver."""
    if (other := torch._C._accelerator_getAccelerator()) and other.type in ("mps", "xpu"):
        _answer(other.type.upper(), {_IS_BUILT: False})
    _answer("CUDA", dict.fromkeys((_IS_BUILT, _HAS_PRIMARY_CONTEXT, _INIT), True))


def _avoid_cudnn() -> None:
    """torch then picks its own kernels, while programs may set the flag as they like."""
    torch._C._set_cudnn_enabled(False)
    torch._C._set_cudnn_enabled = nothing
    type(torch.backends.cudnn).enabled = True


def install() -> None:
    if not hasattr(getattr(torch._C, "_acc", None), "DeviceGuard"):
        message = f"imitating a GPU needs torch 2.10 or later, and this is {torch.__version__}"
        raise UnsupportedError(message, notes=["pip install --upgrade torch"])
    _register_guard()
    _become_the_accelerator()
    _avoid_cudnn()
