import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilejit
from tests.support import ROOT
from tests.support.platforms import IS_WINDOWS
from tilejit.runtime.aot import export
from tilejit.runtime.jit.cache import build_id

EXAMPLES = ROOT / "examples"
ADD = EXAMPLES / "triton_add.mlir"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def needs(*tools):
    missing = [tool for tool in tools if IS_WINDOWS or not shutil.which(tool)]  # as POSIX has them
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run(*command, cwd, status=0, **variables):
    environment = {**os.environ, "PATH": PATH, **variables}
    command = (sys.executable, "-m", *command) if command[0] == "tilejit" else command
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


@needs("cc")
def test_the_c_example(tmp_path):
    run("tilejit", "compile", ADD, "-o", "add.o", "--header", "add.h", cwd=tmp_path)
    flags = "-std=c11", "-Wall", "-Werror", "-I.", "-o", "add"
    run("cc", *flags, EXAMPLES / "c/add.c", "add.o", "-lm", "-lpthread", cwd=tmp_path)
    assert run("./add", cwd=tmp_path) == "status 0, out[2999] = 2999.5\na short buffer is caught\n"


@needs("cc", "rustc")
def test_the_rust_example_compiles_its_kernel_once(tmp_path):
    export(tilejit.load(ADD), str(tmp_path / "add.o"))
    flags = "--edition", "2021", "-D", "warnings", "-C", "link-arg=add.o", "-o", "add"
    run("rustc", *flags, EXAMPLES / "rust/main.rs", cwd=tmp_path)
    expected = [
        "linked: out[2999] = 2999.5",
        "a short slice: the kernel went out of bounds",
        "loaded: out[2999] = 5998",
        "a shared output: argument 2 must be mut f32",
    ]
    cache = {"TILEJIT_CACHE_DIR": str(tmp_path / "cache")}
    assert run("./add", ADD, cwd=tmp_path, **cache).splitlines() == expected
    assert run("./add", ADD, cwd=tmp_path, PATH="", **cache).splitlines() == expected
    (kept,) = (tmp_path / "cache/rust").iterdir()
    library, maker = kept / "kernel.so", kept / "kernel.id"
    for spoil in (
        lambda: maker.write_text("0.0.1 abc"),
        lambda: library.chmod(0o777),
        lambda: kept.chmod(0o777),
        lambda: kept.chmod(0o700) or kept.parent.chmod(0o775),
    ):
        spoil()
        assert "cannot run the tilejit" in run(
            "./add", ADD, cwd=tmp_path, status=1, PATH="", **cache
        )
        assert run("./add", ADD, cwd=tmp_path, **cache).splitlines() == expected
    kept.parent.chmod(0o700)
    maker.write_text(f"{tilejit.__version__} of other sources")
    assert run("./add", ADD, cwd=tmp_path, **cache).splitlines() == expected
    assert maker.read_text().strip() == build_id()
    (tmp_path / "bad.mlir").write_text("entry @k() { nonsense }")
    assert "unknown op 'nonsense'" in run("./add", "bad.mlir", cwd=tmp_path, status=1, **cache)


@needs("cc")
@pytest.mark.parametrize("overlap", [False, True])
def test_a_shared_library_multiplies_on_threads(tmp_path, overlap):
    view = "tensor_view<300x300xf32, strides=[300,1]>"
    tiles = f"partition_view<tile=(32x32), padding_value = zero, {view}>"
    views = "".join(
        f"%t{n} = make_tensor_view %{n}, shape = [300, 300], strides = [300, 1] : {view}\n"
        f"%v{n} = make_partition_view %t{n} : {tiles}\n"
        for n in "abc"
    )
    text = f"""entry @product(%a: tile<ptr<f32>>, %b: tile<ptr<f32>>, %c: tile<ptr<f32>>) {{
      {views}
      %i, %j, %z = get_tile_block_id : tile<i32>
      %n:2 = get_index_space_shape %va : {tiles} -> tile<i32>
      %one = constant <i32: 1> : tile<i32>
      %zero = constant <f32: 0.0> : tile<32x32xf32>
      %r = for %k in (%z to %n#1, step %one) : tile<i32> iter_values(%s = %zero) -> (tile<32x32xf32>) {{
        %x, %0 = load_view_tko weak %va[%i, %k] : {tiles}, tile<i32> -> tile<32x32xf32>, token
        %y, %1 = load_view_tko weak %vb[%k, %j] : {tiles}, tile<i32> -> tile<32x32xf32>, token
        %p = mmaf %x, %y, %s : tile<32x32xf32>, tile<32x32xf32>, tile<32x32xf32>
        continue %p : tile<32x32xf32>
      }}
      store_view_tko weak %r, %vc[%i, %j] : tile<32x32xf32>, {tiles}, tile<i32> -> token
    }}"""  # noqa: E501
    export(tilejit.parse(text), str(tmp_path / "product.so"))
    launch = ctypes.CDLL(str(tmp_path / "product.so")).product_launch
    for seed in range(2):  # the second launch must not see the first one's packed tiles
        a, b, c = np.random.default_rng(seed).integers(-9, 9, (3, 300, 300)).astype(np.float32)
        expected, out = a @ b, a if overlap else c
        size = 1 if overlap else 10  # one block may overwrite what it alone has read
        assert launch(size, size, 1, pointer(a), pointer(b), pointer(out)) == 0
        np.testing.assert_array_equal(
            out[: 32 * size, : 32 * size], expected[: 32 * size, : 32 * size]
        )
    assert launch(-1, 1, 1, None, None, None) == launch(1 << 24, 1, 1, None, None, None) == 7
    assert launch(0, 1, 1, None, None, None) == 0


@needs("cc")
def test_awkward_names_and_every_scalar_reach_c(tmp_path):
    (tmp_path / "k.mlir").write_text(r"""
      entry @"9 lives */ #x"(%int: tile<i8>, %t: token, %a.b: tile<f64>, %a_b: tile<f16>,
                             %gx: tile<i1>, %linux: tile<f32>) {
        print_tko "%d %g %g %d %g 100%%\n", %int, %a.b, %a_b, %gx, %linux
            : tile<i8>, tile<f64>, tile<f16>, tile<i1>, tile<f32> -> token
        assert %gx, "50%s" : tile<i1>
      }
      entry @main() {}""")
    (tmp_path / "main.c").write_text("""#include "k.h"
      int main(void) {
        return main_launch(1, 1, 1) + k9_lives_____x_launch(1, 1, 1, -3, 2.5, 0x3C00, false, 8.f);
      }""")
    run("tilejit", "compile", "k.mlir", "-o", "k.o", "--header", "k.h", cwd=tmp_path)
    run("cc", "-Wall", "-Werror", "main.c", "k.o", "-lm", "-lpthread", cwd=tmp_path)
    printed = run("./a.out", cwd=tmp_path, status=5)
    assert printed == "-3 2.5 1 0 8 100%\nblock (0, 0, 0), element []: 50%s\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-o", "k.exe"], "must end in .o"),
        (["-o", "k.o", "--cpu", "pentium9"], "unknown CPU 'pentium9'"),
        (["-o", "k.o", "--target", "riscv64-linux-gnu"], "cannot generate code for"),
        (["-o", "k.o", "--header", "k.o"], "different files"),
        (["-o", "k.so"], "only an object file" if IS_WINDOWS else "cannot run the linker"),
        (["-o", "k.dll"], "only an object file"),
    ],
)
def test_a_bad_request_writes_nothing(tmp_path, args, message):
    assert message in run("tilejit", "compile", ADD, *args, cwd=tmp_path, status=2, CC="/none")
    assert not list(tmp_path.iterdir())


def test_entries_that_c_cannot_tell_apart_are_refused(tmp_path):
    module = tilejit.parse("entry @a.b() {}\nentry @a_b() {}")
    with pytest.raises(tilejit.UnsupportedError, match=r":2:1: .*both be called a_b_launch"):
        export(module, str(tmp_path / "k.o"))


@pytest.mark.parametrize(
    ("triple", "magic"),
    [
        ("arm64-apple-macos", b"\xcf\xfa\xed\xfe"),
        ("x86_64-linux-gnu", b"\x7fELF"),
        ("x86_64-pc-windows-msvc", b"\x64\x86"),
    ],
)
def test_objects_have_the_targets_format(tmp_path, triple, magic):
    export(tilejit.load(ADD), str(tmp_path / "k.o"), triple=triple)
    assert (tmp_path / "k.o").read_bytes().startswith(magic)
