"""A Triton kernel on CPU tensors, compared with its cuTile port. It needs Triton and torch."""

import torch
import triton
import triton.language as tl
from softmax import softmax_kernel

import tilejit
import tilejit.cpu


@triton.jit
def triton_softmax(
    x_ptr: tl.tensor, out_ptr: tl.tensor, length: tl.tensor, WIDTH: tl.constexpr
) -> None:
    columns = tl.arange(0, WIDTH)
    places, inside = tl.program_id(0) * length + columns, columns < length
    values = tl.load(x_ptr + places, mask=inside, other=-float("inf"))
    weights = tl.exp(values - tl.max(values, axis=0))
    tl.store(out_ptr + places, weights / tl.sum(weights, axis=0), mask=inside)


def main() -> None:
    x, out = torch.randn(300, 100), torch.zeros(300, 100)
    report = tilejit.diff(
        (triton_softmax, (x, out, 100, 128)), (softmax_kernel, (x, out, 128)), run=True, grid=300
    )
    print("the port is", report.verdict)
    triton_softmax[300,](x, out, 100, WIDTH=128)
    torch.testing.assert_close(out, x.softmax(1))
    print("the Triton kernel matches torch")


if __name__ == "__main__":
    main()
