"""Code for a Mac and for Windows calls only what that system has, in the way that it wants."""

import re

import pytest

import tilejit
from tests.support import ROOT
from tilejit.lowering.llvmir.builder import Unit
from tilejit.lowering.native.library import define_library
from tilejit.lowering.native.pool import define_pool
from tilejit.runtime.jit import llvm

PRINTS = """entry @show(%n: tile<i32>, %x: tile<f32>) {
  %t = print_tko "%d %f", %n, %x : tile<i32>, tile<f32> -> token
}"""
EVERYWHERE = "atoi calloc free getenv malloc memcpy realloc"
MAC = """
    clock_gettime posix_memalign printf pthread_attr_destroy pthread_attr_init
    pthread_attr_setstacksize pthread_cond_broadcast pthread_cond_wait pthread_create pthread_join
    pthread_mutex_lock pthread_mutex_unlock sched_yield snprintf sysconf sysctlbyname usleep
"""
WINDOWS = """
    AcquireSRWLockExclusive CloseHandle CreateThread GetActiveProcessorCount GetCurrentProcess
    GetProcessAffinityMask QueryPerformanceCounter QueryPerformanceFrequency ReleaseSRWLockExclusive
    SleepConditionVariableSRW SwitchToThread WaitForSingleObject WakeAllConditionVariable
    __acrt_iob_func __chkstk __stdio_common_vfprintf __stdio_common_vsprintf _aligned_free
    _aligned_malloc
"""


def assembly(triple, cpu):
    machine = llvm.find_machine(cpu, triple)
    module = tilejit.parse((ROOT / "examples" / "triton_matmul.mlir").read_text())
    module.functions += tilejit.parse(PRINTS).functions
    define_library(library := Unit(machine), module, module.entries, ())
    define_pool(pool := Unit(machine))
    return "".join(llvm.assembly(str(unit), machine) for unit in (library, pool))


@pytest.mark.parametrize(
    ("triple", "cpu", "call", "known"),
    [
        ("arm64-apple-darwin", "apple-m1", r"\bbl?\s+_([\w.]+)", MAC),
        ("x86_64-pc-windows-msvc", "x86-64-v3", r"\b(?:callq|jmp)\s+([A-Za-z_][\w.]*)", WINDOWS),
    ],
    ids=["mac", "windows"],
)
def test_the_functions_that_it_calls(triple, cpu, call, known):
    text = assembly(triple, cpu)
    own = set(re.findall(r"(?m)^_?([\w.]+):", text))
    called = {name for name in re.findall(call, text) if not name.startswith("Py")} - own
    assert called == {*EVERYWHERE.split(), *known.split()}


def test_apples_rules_for_registers_and_for_variadic_calls():
    text = assembly("arm64-apple-darwin", "apple-m1")
    assert not re.search(r"\b[xw]18\b", text)  # the platform keeps it
    for before in re.findall(r"((?:.*\n){12})\s*bl\s+_snprintf", text):
        assert re.search(r"str\s+[xd]\d+, \[sp\]", before)  # the number goes on the stack
    assert "_snprintf" in text and "fmla.4s" in text
