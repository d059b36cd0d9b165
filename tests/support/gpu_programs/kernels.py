"""The kernel that these tests launch."""

import cuda.tile as ct


@ct.kernel
def increment(x):
    ct.store(x, (0,), ct.load(x, (0,), (4,)) + 1)
