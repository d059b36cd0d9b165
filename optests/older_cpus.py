"""The values of TILEJIT_CPU that give narrower vectors and that this machine can run."""

import platform

from llvmlite import binding

_FEATURES = binding.get_host_cpu_features() if platform.machine() == "x86_64" else {}
OLDER_CPUS = [
    cpu for cpu, needs in (("x86-64", "sse2"), ("haswell", "avx2")) if _FEATURES.get(needs)
]
