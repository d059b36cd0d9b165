"""The CPUs that can be named, and the family that each belongs to."""

from __future__ import annotations

import re

from tilejit.errors import UnsupportedError
from tilejit.lowering.target import tuning
from tilejit.lowering.target.machine import Machine

_V2 = "sse3 ssse3 sse4.1 sse4.2 popcnt"
_V3 = f"{_V2} avx avx2 fma f16c bmi bmi2"
_V4 = f"{_V3} avx512f avx512dq avx512bw avx512vl"
# LLVM cannot be asked what a named CPU has, and it aborts on some names that it does not know.
X86_CPUS = {
    "x86-64": "",
    **dict.fromkeys(("x86-64-v2", "nehalem", "westmere"), _V2),
    **dict.fromkeys(("x86-64-v3", "haswell", "broadwell", "skylake", "alderlake"), _V3),
    **dict.fromkeys(("znver1", "znver2", "znver3"), _V3),
    **dict.fromkeys(("x86-64-v4", "skylake-avx512", "cascadelake", "icelake-server"), _V4),
    **dict.fromkeys(("sapphirerapids", "znver4", "znver5"), _V4),
}
# What a model has beyond its level. The JIT leaves out those that the host lacks.
_EXTRAS = {
    "alderlake": "avxvnni",
    "cascadelake": "avx512vnni",
    "icelake-server": "avx512vnni avx512vbmi2",
    "sapphirerapids": "avx512vnni avx512vbmi2 avx512fp16 amx-tile amx-int8 amx-bf16",
    **dict.fromkeys(("znver1", "znver2", "znver3"), "sse4a"),
    "znver4": "avx512vnni avx512bf16 sse4a",
    "znver5": "avx512vnni avx512bf16 sse4a avx512vp2intersect",
}
ARM_CPUS = (
    "generic", "cortex-a53", "cortex-a72", "cortex-a76", "neoverse-n1", "neoverse-n2",
    "neoverse-v1", "neoverse-v2", "apple-m1", "apple-m2", "apple-m3", "apple-m4",
)  # fmt: skip
_TRIPLE = re.compile(
    r"(x86_64|aarch64|arm64)(-(unknown|pc|apple))?-(linux(-gnu|-musl)?|(darwin|macosx?)[\d.]*)"
    r"|x86_64-pc-windows-(msvc|gnu)(-elf)?"
)


def tuned(machine: Machine) -> Machine:
    """A family is known by its features, so that a model that LLVM has no name for has one too."""
    if machine.is_amd:
        is_zen5 = machine.cpu == "znver5" or machine.has("avx512vp2intersect")
        family = tuning.ZEN5 if is_zen5 else tuning.ZEN4 if machine.avx512 else tuning.ZEN3
    elif machine.has("avx512vbmi2"):
        family = tuning.SAPPHIRE_RAPIDS if machine.has("avx512fp16") else tuning.ICE_LAKE
    else:
        family = tuning.SKYLAKE if machine.avx512 else tuning.OTHERS
    return machine._replace(tuning=family)


def check_triple(triple: str) -> None:
    if not _TRIPLE.fullmatch(triple):
        note = "some that work: aarch64-linux-gnu, arm64-apple-darwin, x86_64-pc-windows-msvc"
        raise UnsupportedError(f"cannot generate code for {triple!r}", notes=[note])


def named_machine(cpu: str | None, triple: str) -> Machine:
    check_triple(triple)
    triple = triple.replace("-linux", "-unknown-linux", triple.split("-")[1] == "linux")
    known = list(X86_CPUS if triple.startswith("x86_64") else ARM_CPUS)
    cpu = cpu or known[0]
    if cpu not in known:
        note = f"known: {', '.join(known)}"
        raise UnsupportedError(f"unknown CPU {cpu!r} for {triple}", notes=[note])
    features = f"{X86_CPUS.get(cpu, 'neon')} {_EXTRAS.get(cpu, '')}"
    return tuned(Machine(triple, cpu, ",".join(f"+{name}" for name in features.split())))


def runnable_on(host: Machine, machine: Machine) -> Machine:
    """Refuses a named CPU whose instructions the host lacks."""
    if not machine.is_x86:
        return machine._replace(cpu="generic")
    needed = X86_CPUS[machine.cpu]
    if missing := ", ".join(name for name in needed.split() if not host.has(name)):
        raise UnsupportedError(f"this CPU cannot run code for {machine.cpu}: it lacks {missing}")
    # The name alone would also switch on whatever else that model has.
    level = next(name for name, features in X86_CPUS.items() if features == needed)
    present = (name for name in machine.features.split(",") if host.has(name[1:]))
    return tuned(Machine(machine.triple, level, ",".join(present)))
