"""Errors, checks, repeated launches and the driver."""

import inspect
import json
import sys

import pytest

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
import triton.language as tl

import tilejit
import tilejit.cpu
from benchmarks import triton_kernels
from examples.softmax import softmax_kernel
from tests.support import ROOT
from tests.support.cutile import run_python
from tilejit.interp.interpreter import Interpreter

EXEC = ("-m", "tilejit", "exec")


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(n for n, line in enumerate(lines) if text in line)


@triton.jit
def double(x, out, length, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + places, mask=places < length)
    tl.store(out + places, 2 * values, mask=places < length)


@triton.jit
def double_rows(x, out, stride, WIDTH: tl.constexpr):
    places = tl.program_id(0) * stride + tl.arange(0, WIDTH)
    values = tl.load(x + places)
    tl.store(out + places, 2 * values)


@pytest.mark.parametrize("length", [100, 300_001])
def test_a_mask_that_is_too_long_fails_at_its_load_even_in_a_repeat(length):
    x, out = torch.rand(length), torch.zeros(length + 2)
    launch = double[triton.cdiv(length + 2, 256),]
    for size in (length, length - 2, length):
        launch(x, out.zero_(), size, 256)
        assert out[:size].equal(2 * x[:size]) and not out[size:].any()
    with pytest.raises(tilejit.KernelError, match=f"element {length} of argument 'x'") as caught:
        launch(x, out, length + 2, 256)
    assert caught.value.location[:2] == (__file__, line_of(double, "tl.load"))


def test_a_grid_that_is_too_long_fails_at_its_load_even_in_a_repeat():
    x, out = torch.rand(5000, 64), torch.zeros(5001, 64)
    for rows in (5000, 4001, 5000):
        double_rows[rows,](x, out.zero_(), 64, 64)
        assert out[:rows].equal(2 * x[:rows]) and not out[rows:].any()
    for rows, stride in (5001, 64), (5000, 80):
        with pytest.raises(tilejit.KernelError, match="out of bounds") as caught:
            double_rows[rows,](x, torch.zeros(7000, 64), stride, 64)
        assert caught.value.location.line == line_of(double_rows, "tl.load")


@pytest.mark.parametrize("shape", [(3000, 100), (20, 150, 37), (130, 2500)])
@pytest.mark.parametrize("disabled", ["", "raise-views"])
def test_rows_become_views_with_the_same_results(shape, disabled, monkeypatch, capfd):
    monkeypatch.setenv("TILEJIT_DISABLE", disabled)
    monkeypatch.setenv("TILEJIT_REMARKS", "1")
    x, out, length = torch.randn(shape), torch.zeros(shape), shape[-1]
    weight, bias = torch.randn(2, length)
    grid, width = (x.numel() // length,), triton.next_power_of_2(length)
    triton_kernels.softmax[grid](x, out, length, length, width)
    torch.testing.assert_close(out, x.softmax(-1))
    triton_kernels.layer_norm[grid](x, weight, bias, out, length, length, 1e-5, min(width, 512))
    torch.testing.assert_close(out, torch.nn.functional.layer_norm(x, [length], weight, bias))
    assert ("raise-views: applied" in capfd.readouterr().err) == (not disabled)


def test_views_of_one_storage_repeat_at_their_own_places():
    x, out = torch.rand(4, 50), torch.zeros(4, 50)
    for row in (0, 1, 0, 3, 2, 1):
        double[1,](x[row], out[row], 50, 64)
    assert out.equal(2 * x)


def test_a_pointer_reaches_its_storage_but_no_other_argument():
    x = torch.arange(16.0)
    double[1,](x[:1], out := torch.zeros(16), 16, 16)
    assert out.equal(2 * x)
    with pytest.raises(tilejit.KernelError, match="out of bounds"):
        double[1,](x[:4], x[4:], 8, 8)


def test_an_assert_names_its_line():
    @triton.jit(debug=True)
    def positive(x):
        tl.device_assert(tl.load(x) > 0, "not positive")

    positive[1,](torch.ones(1))
    with pytest.raises(tilejit.KernelError, match="not positive") as caught:
        positive[1,](torch.zeros(1))
    assert caught.value.location.line == line_of(positive, "device_assert")


def test_inline_ptx_is_refused_at_its_line():
    @triton.jit
    def kernel(x):
        y = tl.inline_asm_elementwise("ex2.f32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1)
        tl.store(x, y)

    with pytest.raises(tilejit.UnsupportedError, match="inline PTX: ex2") as caught:
        kernel[1,](torch.ones(1))
    assert caught.value.location.line == line_of(kernel, "inline_asm")


def test_gluon_is_refused():
    from triton.experimental import gluon

    @gluon.jit
    def kernel(x):
        pass

    with pytest.raises(tilejit.UnsupportedError, match="Gluon") as caught:
        kernel[1,](torch.ones(1))
    assert caught.value.location.file == __file__


def test_the_deep_checks_find_a_race_and_pass_a_sound_kernel(monkeypatch):
    monkeypatch.setenv("TILEJIT_CHECK", "all")
    x = torch.ones(12)
    double[2,](x, x, 12, 8)
    assert (x == 2).all()
    with pytest.raises(tilejit.KernelError, match="race"):
        double_rows[2,](x, torch.zeros(12), 4, 8)


def test_a_trace_shows_the_source(tmp_path):
    with tilejit.trace(tmp_path / "trace.html"):
        double[2,](torch.ones(12), torch.ones(12), 12, 8)
    assert "values = tl.load(x + places" in (tmp_path / "trace.html").read_text()


def test_its_tile_ir_is_a_module_like_any_other():
    x, out = torch.rand(8), torch.zeros(8)
    text = double[1,](x, torch.zeros(8), 8, 8).asm["tileir"]
    tilejit.compile(tilejit.parse(text)).launch(1, x, out, 8)
    assert out.equal(2 * x)


@pytest.mark.parametrize(("length", "verdict"), [(20, "equivalent"), (19, "different")])
def test_diff_runs_it_beside_a_cutile_port(length, verdict):
    x, out = torch.rand(6, 20), torch.zeros(6, 20)
    sides = (triton_kernels.softmax, (x, out, 20, length, 32)), (softmax_kernel, (x, out, 32))
    for a, b in (sides, sides[::-1]):
        assert tilejit.diff(a, b, run=True, grid=6).verdict == verdict
    assert not out.any()


@pytest.mark.parametrize(("mode", "launched"), [("first", {16}), ("all", {16, 32})])
def test_autotuning(mode, launched, monkeypatch):
    monkeypatch.setenv("TILEJIT_TUNE", mode)
    seen, x, out = set(), torch.rand(100), torch.zeros(100)
    configs = [
        triton.Config({"BLOCK": size}, pre_hook=lambda args: seen.add(args["BLOCK"]))
        for size in (16, 32)
    ]
    tuned = triton.autotune(configs, ["length"])(double)
    tuned[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x, out, 100)
    assert seen == launched and out.equal(2 * x)


def test_a_script_for_a_gpu(tmp_path):
    source = """
        import json, time, torch, triton, triton.language as tl

        @triton.heuristics({"SIZE": lambda args: args["x"].numel()})
        @triton.jit
        def count(x, SIZE: tl.constexpr):
            tl.store(x + tl.arange(0, SIZE), tl.arange(0, SIZE))

        driver = triton.runtime.driver.active
        count[1,](x := torch.zeros(4, device=driver.get_active_torch_device()))
        try:
            count[1,](x.cpu())
        except ValueError as error:
            refused = "cpu tensor?" in str(error)
        slept = triton.testing.do_bench(lambda: time.sleep(0.004), warmup=1, rep=8)
        backend = driver.get_current_target().backend
        print(json.dumps([x.tolist(), str(x.device), backend, refused, slept >= 4]))
    """
    done = run_python(tmp_path, source, through=EXEC)
    assert json.loads(done.stdout or "0") == [[0, 1, 2, 3], "cuda:0", "cuda", True, True], done


def test_installing_tilejit_changes_nothing_for_triton(tmp_path):
    source = """
        import sys, triton
        print(sorted(triton.backends.backends), {"tilejit", "llvmlite"} & set(sys.modules))
    """
    assert run_python(tmp_path, source).stdout == "['amd', 'nvidia'] set()\n"


def test_the_example(tmp_path):
    done = run_python(tmp_path, "", through=(str(ROOT / "examples" / "triton_port.py"),))
    assert done.stdout == "the port is equivalent\nthe Triton kernel matches torch\n", done.stderr


@pytest.mark.parametrize("mode", ["all", "warn"])
def test_the_compiled_checks_pass_its_usual_forms(mode, monkeypatch):
    monkeypatch.setenv("TILEJIT_CHECK", mode)
    monkeypatch.setattr(Interpreter, "run", lambda _: pytest.fail("it was interpreted"))
    (a, b), out = torch.rand(2, 200, 200), torch.zeros(200, 200)
    triton_kernels.matmul[16,](a, b, out, *[200] * 6, 64, 64, 32)
    torch.testing.assert_close(out, a @ b)
    triton_kernels.softmax[200,](a, out, 200, 200, 256)
    torch.testing.assert_close(out, a.softmax(1))


def test_a_debugger_sees_its_lines_and_names(monkeypatch):
    def trace(frame, event, _):
        if frame.f_code.co_name != "double":
            return None
        seen[frame.f_lineno] = dict(frame.f_locals)
        return trace

    monkeypatch.setenv("TILEJIT_ENGINE", "interp")
    seen, before = {}, sys.gettrace()
    double[1,](x := torch.arange(4.0), torch.zeros(4), 3, 4)
    sys.settrace(trace)
    try:
        double[1,](x, torch.zeros(4), 3, 4)
    finally:
        sys.settrace(before)
    names = seen[line_of(double, "tl.store")]
    assert names["places"].tolist() == [0, 1, 2, 3] and names["values"].tolist() == [0, 1, 2, 0]
    assert (names["length"], names["BLOCK"], names["x"].tolist()) == (3, 4, x.tolist())
