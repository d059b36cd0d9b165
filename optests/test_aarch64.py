"""Every op case, through `tilejit compile`, on AArch64 under qemu-user."""

import shutil
import subprocess

import numpy as np
import pytest

import tilejit
from optests.op_cases import load_cases
from tilejit.runtime.aot import export
from tilejit.runtime.arguments import bind

TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
GROUPS = 4
DRIVER = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
typedef int Launcher(int32_t, int32_t, int32_t, const uint64_t *, const size_t *);
extern Launcher %(names)s;
static Launcher *launchers[] = {%(names)s};
/* The file holds: launches, the grid, the counts of values and of buffers, the values, for each
   buffer its value's position and its length, and then the buffers. It is updated in place. */
int main(int argc, char **argv) {
    static _Alignas(64) uint64_t words[1 << 20];
    static size_t lengths[4096];
    FILE *file = fopen(argv[2], "r+b");
    size_t size = fread(words, 1, sizeof words, file);
    uint64_t *values = words + 6, *buffers = values + words[4];
    for (uint64_t n = 0; n < words[5]; n++) {
        values[buffers[2 * n]] += (uint64_t)words;
        lengths[n] = buffers[2 * n + 1];
    }
    int status = 0;
    for (uint64_t n = 0; n < words[0] && !status; n++)
        status = launchers[atoi(argv[1])](words[1], words[2], words[3], values, lengths);
    rewind(file);
    fwrite(words, 1, size, file);
    return fclose(file) ? 99 : status;
}
"""


def run_case(folder, number, case, function):
    arguments = case.arguments()
    values, _ = bind(function, arguments)
    arrays = [(n, a) for n, a in enumerate(arguments) if isinstance(a, np.ndarray)]
    table = [word for n, array in arrays for word in (n, array.size)]
    start = 8 * (6 + len(values) + len(table))
    data = b""
    for n, array in arrays:
        data += bytes(-(start + len(data)) % 64)
        values[n] = start + len(data)
        data += array.tobytes()
    head = [case.launches, *case.grid, len(values), len(arrays), *values, *table]
    (folder / "io").write_bytes(np.array(head, np.uint64).tobytes() + data)
    done = subprocess.run([TOOLS[1], "./cases", str(number), "io"], cwd=folder, capture_output=True)
    assert bool(done.returncode) == bool(case.fails), (done.returncode, done.stderr)
    written = (folder / "io").read_bytes()
    for n, array in arrays:
        array[...] = np.frombuffer(written, array.dtype, array.size, values[n])
    error = None
    if case.fails:  # C gets a code and no message, so compare with what the interpreter says
        with pytest.raises(tilejit.KernelError) as failure:
            tilejit.compile(tilejit.parse(case.text), engine="interp").launch(
                case.grid, *case.arguments()
            )
        assert done.returncode == expected_code(failure.value.message)
        error = failure.value.message
    case.check(arguments, done.stdout.decode(), error)


def expected_code(message):
    words = {"assertion failed": 5, "step": 4, "piece": 3, "not aligned": 2}
    return next((code for word, code in words.items() if word in message), 1)


@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"needs {' and '.join(TOOLS)}")
@pytest.mark.parametrize("group", range(GROUPS))
@pytest.mark.slow
def test_the_cases_pass_on_aarch64(tmp_path, group):
    cases = list(load_cases())[group::GROUPS]
    modules = [tilejit.parse(c.text.replace("@main", f"@case{n}")) for n, c in enumerate(cases)]
    for number, module in enumerate(modules):
        export(module, str(tmp_path / f"{number}.o"), triple="aarch64-linux-gnu")
    names = ", ".join(f"case{number}_launch_packed" for number in range(len(cases)))
    (tmp_path / "driver.c").write_text(DRIVER % {"names": names})
    objects = [f"{number}.o" for number in range(len(cases))]
    # Without libgcc's help first: this fails if any object needs a compiler's runtime routine.
    strict = [
        "-shared",
        "-nodefaultlibs",
        "-Wl,--no-undefined",
        *objects,
        "-lc",
        "-lm",
        "-lpthread",
    ]
    subprocess.run([TOOLS[0], *strict, "-o", "strict.so"], cwd=tmp_path, check=True)
    link = [TOOLS[0], "-static", "driver.c", *objects, "-o", "cases", "-lm", "-lpthread"]
    subprocess.run(link, cwd=tmp_path, check=True)
    failures = []
    for number, (case, module) in enumerate(zip(cases, modules, strict=True)):
        try:
            run_case(tmp_path, number, case, module.entries[0])
        except AssertionError as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
