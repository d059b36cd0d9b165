"""Kernels from outside language models, written as for a GPU and with a GPU's tile sizes.

Those marked `held_out` were not timed while the compiler was tuned, so they show what carries over.
"""

from benchmarks.workloads.fields import graphs, images, stencils, training, transforms

WORKLOADS = [
    workload
    for module in (images, stencils, graphs, transforms, training)
    for workload in module.WORKLOADS
]
