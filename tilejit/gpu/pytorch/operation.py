"""Runs one of torch's operators for the device, by its kernel for the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from tilejit.errors import UnsupportedError
from tilejit.gpu import graphs, memory
from tilejit.gpu.device import check_index
from tilejit.gpu.pytorch import capture, generators, sides
from tilejit.gpu.pytorch.differences import DIFFERENCES
from tilejit.gpu.pytorch.sides import CPU, adopted, mapped, on_host, tensors_in

Tensor, Parameter = torch.Tensor, torch.nn.Parameter
Arguments = tuple[list[Any], dict[str, Any]]
_PLAIN = frozenset([int, float, bool, type(None), torch.dtype, torch.device, torch.layout])
# The positions at which CUDA's kernels take whole tensors of the host. Any takes one of rank 0.
_FROM_THE_HOST = {
    **dict.fromkeys(("copy_", "copy", "_foreach_copy_", "_to_copy", "is_same_size"), (0, 1)),
    **dict.fromkeys(("index", "_unsafe_index", "_pack_padded_sequence"), (1,)),
    **dict.fromkeys(("index_put", "index_put_", "_index_put_impl_", "_unsafe_index_put"), (1,)),
    **dict.fromkeys(
        ("_foreach_addcmul", "_foreach_addcmul_", "_foreach_addcdiv", "_foreach_addcdiv_"), (3,)
    ),
    "_ctc_loss": (1, 2, 3),
    "_ctc_loss_backward": (2, 3, 4),
}
_EMPTY = (
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
)


def operator_named(name: str) -> Any:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


class Operation:
    def __init__(self, name: str, is_sparse: bool = False) -> None:
        self.op = op = operator_named(name)
        self.name, arguments = op._opname, op._schema.arguments
        self._places = [each.name if each.kwarg_only else n for n, each in enumerate(arguments)]
        self._names = {
            place: each.name for place, each in zip(self._places, arguments, strict=True)
        }
        aliases = {n: each.alias_info for n, each in zip(self._places, arguments, strict=True)}
        self._written = [place for place, alias in aliases.items() if alias and alias.is_write]
        # For each result, the argument that it is.
        self._returned = [
            next((n for n in self._written if aliases[n].before_set == alias.before_set), None)
            if (alias := each.alias_info) else None
            for each in op._schema.returns
        ]  # fmt: skip
        self._updates_first = self._written == self._returned == [0] and not is_sparse
        self._from_host = _FROM_THE_HOST.get(self.name, ())
        kinds = [(n, str(each.type)) for n, each in enumerate(arguments) if not each.kwarg_only]
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        self._tensor_places = [n for n, kind in kinds if kind == "Tensor" and not takes_numbers]
        self._has_device = "device" in self._places
        self._compute = self._kernel(op, is_sparse)

    def _kernel(self, op: Any, is_sparse: bool) -> Callable[..., Any]:
        overload = "generator" if op._overloadname == "default" else f"{op._overloadname}_generator"
        if self._has_device and hasattr(op.overloadpacket, overload):
            return functools.partial(
                generators.draw, getattr(op.overloadpacket, overload)._op, "generator"
            )
        # Not by a call of the operator, which the CPU's autocast and the profiler would see.
        plain = (
            op if is_sparse else functools.partial(op._handle.redispatch_boxed, sides.CPU_KERNEL)
        )
        if (
            self.name in _EMPTY
            and op._overloadname in ("default", "memory_format")
            and "new" not in self.name
        ):
            plain = getattr(torch._C._VariableFunctions, self.name)  # it parses options sooner
        elif "layout" in self._places or torch._C._should_allow_numbers_as_tensors(self.name):
            plain = op._op
        if not is_sparse and (
            difference := DIFFERENCES.get(str(op)[5:]) or DIFFERENCES.get(self.name)
        ):
            plain = functools.partial(difference, plain)
        if torch.Tag.nondeterministic_seeded in op.tags or "generator" in self._names.values():
            place = next((n for n, name in self._names.items() if name == "generator"), None)
            return functools.partial(generators.draw, plain, place)
        return plain

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The usual op gets through in this one function, for a model runs thousands of them."""
        if self._written or graphs.capturing or (kwargs and not self._has_device):
            return self._in_general(args, kwargs)
        given = []
        for value in args:
            kind = type(value)
            if (kind is Tensor or kind is Parameter) and value.is_cuda:
                given.append(on_host(value))
            elif (kind in _PLAIN and len(given) not in self._tensor_places) or (
                kind is list and value and type(value[0]) is int
            ):
                given.append(value)
            else:
                return self._in_general(args, kwargs)
        if self._has_device:
            return self._make(given, kwargs)
        result = self._compute(*given)
        return adopted(result) if type(result) is Tensor else mapped(adopted, result)

    def _in_general(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for place in self._tensor_places:
            if type(args[place]) in (int, float, bool, complex):
                args = self._with_tensor_at(place, args)
        if graphs.capturing and self.name not in _EMPTY:
            self._hosted(args, kwargs, on_host)  # which checks their devices
            if not self._written or None in self._returned:
                return capture.with_results(self.op, self._run, args, kwargs)
            capture.in_place(self.op, self._run, args, kwargs)
            return self._results([None] * len(self._returned), args, kwargs)
        return self._run(args, kwargs)

    @staticmethod
    def _with_tensor_at(place: int, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """torch hands Python a number where its own code made a tensor of one."""
        dtype = torch.result_type(next(tensors_in(args)), args[place])
        number = torch.scalar_tensor(args[place], dtype=dtype, device=CPU)
        return *args[:place], number, *args[place + 1 :]

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._written:
            if not (self._updates_first and _are_apart(args)):
                return self._run_in_place(args, kwargs)
            given, named = self._hosted(args, kwargs, on_host)
            self._compute(*given, **named)
            return args[0]
        given, named = self._hosted(args, kwargs, on_host)
        if self._has_device:
            return self._make(given, named)
        return mapped(adopted, self._compute(*given, **named))

    def _hosted(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], move: Callable[[Any], Any]
    ) -> Arguments:
        given = [self._moved(place, value, move) for place, value in enumerate(args)]
        return given, {name: self._moved(name, value, move) for name, value in kwargs.items()}

    def _moved(self, place: int | str, value: Any, move: Callable[[Any], Any]) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Tensor):
            return move(value) if value.is_cuda else self._from_the_host(place, value)
        if type(value) is list and value and type(value[0]) is not int:
            return [self._moved(place, each, move) for each in value]
        return value

    def _from_the_host(self, place: int | str, tensor: Any) -> Any:
        is_scalar = not tensor.ndim and place not in self._written
        only_gives_shape = self._has_device and place == 0
        if is_scalar or only_gives_shape or place in self._from_host:
            return tensor
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"cuda:0 and {tensor.device}! See the argument '{self._names[place]}' of {self.name}"
        )

    def _make(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        device, pins = kwargs.pop("device", None) or sides.GPU, kwargs.pop("pin_memory", None)
        if device != sides.GPU:
            if device.type != "cuda":
                result = self._compute(*args, **kwargs, device=device)
                return sides.pinned(result) if pins or kwargs.get("non_blocking") else result
            check_index(device.index)
        if pins:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        try:
            result = self._compute(*args, **kwargs, device=CPU)
        except RuntimeError as error:
            if "allocate memory" not in str(error):
                raise
            message = f"CUDA out of memory: the GPU has {memory.free_and_total()[0]:,} bytes free"
            raise torch.OutOfMemoryError(message) from None
        is_empty = self.name in _EMPTY and result.layout is torch.strided
        return adopted(sides.marked(result)) if is_empty else mapped(adopted, result)

    def _run_in_place(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], resizes: bool = False
    ) -> Any:
        storages: dict[int, Any] = {}
        written = list(tensors_in(_argument(place, args, kwargs) for place in self._written))
        if any(each.layout is not torch.strided for each in written):
            raise UnsupportedError(f"tilejit cannot imitate {self.name} into a sparse CUDA tensor")

        def move(x: Any) -> Any:
            return sides.on_host_in(storages, x) if x.layout is torch.strided else on_host(x)

        given, named = self._hosted(args, kwargs, move)
        outs = [
            name for name in kwargs if name in self._written and isinstance(kwargs[name], Tensor)
        ]
        for place in outs:  # a storage that only borrows its memory cannot grow
            if resizes or not kwargs[place].numel():
                named[place] = sides.new_empty(kwargs[place])
        try:
            result = self._compute(*given, **named)
        except RuntimeError as error:
            if resizes or not outs or "not resizable" not in str(error):
                raise
            return self._run_in_place(args, kwargs, resizes=True)
        for place in outs:
            _follow(kwargs[place], named[place])
        return self._results(result if len(self._returned) > 1 else [result], args, kwargs)

    def _results(self, made: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        found = [
            mapped(adopted, each) if place is None else _argument(place, args, kwargs)
            for place, each in zip(self._returned, made, strict=False)
        ]
        return tuple(found) if len(found) > 1 else found[0] if found else None


def _argument(place: int | str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (
        kwargs.get(place) if isinstance(place, str) else args[place] if place < len(args) else None
    )


def _are_apart(args: tuple[Any, ...]) -> bool:
    """Whether the first shares its storage with none of the others."""
    storage = args[0].untyped_storage()
    return all(x.untyped_storage() is not storage for x in args[1:] if isinstance(x, Tensor))


def _follow(out: Any, result: Any) -> None:
    """Gives an `out` argument the size, and perhaps the memory, that its kernel chose."""
    if result.data_ptr() != out.data_ptr():
        sides.set_storage(out, adopted(result).untyped_storage(), 0, result.shape, result.stride())
    elif result.shape != out.shape:
        sides.set_storage(
            out, out.untyped_storage(), out.storage_offset(), result.shape, result.stride()
        )
