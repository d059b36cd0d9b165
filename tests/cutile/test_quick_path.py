"""A repeated launch refuses all that a first one refuses, with the same error."""

import functools

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from tests.support.cutile import copy, fresh


def check_refusal(good, attempt):
    """`attempt` takes a kernel, and launches it wrongly."""
    errors = []
    for is_repeat in (False, True):
        kernel = fresh(copy)
        if is_repeat:
            ct.launch(None, (1,), kernel, good)
        with pytest.raises(tilejit.LaunchError) as caught:
            attempt(kernel)
        errors.append((type(caught.value), caught.value.message))
    assert errors[0] == errors[1]


def ones():
    return np.ones(64, np.float32)


@pytest.mark.parametrize(
    "grid",
    [(-1,), (2, -1), (2**24,), (2**64 + 1, 1 - 2**64), (2**64, -(2**64)),
     (1.0,), (np.int32(1),), [1], (1,) * 4],
    ids=str,
)  # fmt: skip
def test_grids(grid):
    check_refusal((ones(), ones()), lambda kernel: ct.launch(None, grid, kernel, (ones(), ones())))


@pytest.mark.parametrize(
    "args",
    [
        (ones(), np.frombuffer(bytes(256), np.float32)),
        (ones(), ones().view(ones().dtype.newbyteorder())),
        (ones(), np.zeros(257, np.uint8)[1:].view(np.float32)),
        (ones(),),
        [ones(), ones()],
    ],
    ids=["read-only", "byte-swapped", "misaligned", "too few", "a list"],
)
def test_arrays(args):
    check_refusal((ones(), ones()), lambda kernel: ct.launch(None, (1,), kernel, args))


def test_a_wrapper_of_a_kernel_is_no_kernel():
    def attempt(kernel):
        ct.launch(None, (1,), functools.wraps(kernel)(lambda: None), (ones(), ones()))

    check_refusal((ones(), ones()), attempt)


def shrunk(tensor, elements):
    tensor.untyped_storage().resize_(4 * elements)
    return tensor


TENSORS = {
    "functional": lambda torch, run: torch.func.functionalize(run)(torch.ones(64)),
    "a view of one": lambda torch, run: torch.func.functionalize(lambda x: run(x[64:]))(
        torch.ones(128)
    ),
    "batched": lambda torch, run: torch.vmap(run)(torch.ones(2, 64)),
    "all zeros": lambda torch, run: run(torch._efficientzerotensor(64)),
    "freed": lambda torch, run: run(shrunk(torch.ones(64), 0)),
    "shrunk": lambda torch, run: run(shrunk(torch.ones(64), 63)),
    "past a shrunk storage": lambda torch, run: run(shrunk(torch.ones(128)[64:], 64)),
    "meta": lambda torch, run: run(torch.ones(64, device="meta")),
    "negated": lambda torch, run: run(torch._neg_view(torch.ones(64))),
    "sparse": lambda torch, run: run(torch.ones(64).to_sparse()),
}


@pytest.mark.parametrize("launch_on", TENSORS.values(), ids=TENSORS)
def test_tensors(launch_on):
    torch = pytest.importorskip("torch")
    x = torch.ones(64)

    def attempt(kernel):
        launch_on(torch, lambda out: ct.launch(None, (4,), kernel, (x, out)))

    check_refusal((x, torch.ones(64)), attempt)
