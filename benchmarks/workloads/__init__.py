"""Every workload. The kernels are written as for a GPU, with the tiles that GPU authors choose."""

from benchmarks.workloads import (
    attention,
    elementwise,
    fields,
    gpt2,
    matmul,
    movement,
    reductions,
    rows,
)

WORKLOADS = [
    workload
    for module in (matmul, attention, rows, elementwise, reductions, movement, gpt2, fields)
    for workload in module.WORKLOADS
]
