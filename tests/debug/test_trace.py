"""`tilejit trace` and `tilejit.trace`: the recorded data, and the page in headless Chromium."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tilejit
from tilejit.cli.main import commands
from tilejit.debug import recording
from tilejit.runtime.arguments import view_array

TENSOR = "tensor_view<?x?xf32, strides=[?,1]>"


def copy_text(tile=4):
    """Block (i, j) copies tile (i, j) of x to y. The load is on line 7 and the store on line 8."""
    view, data = f"partition_view<tile=({tile}x{tile}), {TENSOR}>", f"tile<{tile}x{tile}xf32>"
    return f"""entry @copy(%x: tile<ptr<f32>>, %y: tile<ptr<f32>>, %m: tile<i32>, %n: tile<i32>) {{
%i, %j, %k = get_tile_block_id : tile<i32>
%tx = make_tensor_view %x, shape = [%m, %n], strides = [%n, 1] : tile<i32> -> {TENSOR}
%ty = make_tensor_view %y, shape = [%m, %n], strides = [%n, 1] : tile<i32> -> {TENSOR}
%vx = make_partition_view %tx : {view}
%vy = make_partition_view %ty : {view}
%v, %t = load_view_tko weak %vx[%i, %j] // </script><script>document.title="run"</script>
  : {view}, tile<i32> -> {data}, token store_view_tko weak %v, %vy[%i, %j]
  : {data}, {view}, tile<i32> -> token
}}"""


def copy(shape=(6, 10), tile=4, missing_rows=0):
    x, y = np.ones(shape, np.float32), np.zeros((shape[0] - missing_rows, shape[1]), np.float32)
    grid = [-(-size // tile) for size in shape]
    tilejit.compile(tilejit.parse(copy_text(tile), "copy.mlir")).launch(grid, x, y, *shape)
    return y


def data_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', Path(path).read_text())[1])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.html"


def test_each_block_has_its_tile_less_the_padding(out):
    with tilejit.trace(out):
        assert copy().all()
    (launch,) = data_of(out)["launches"]
    assert [line["places"] for line in launch["lines"]] == [["copy.mlir:7"], ["copy.mlir:8"]]
    assert launch["accesses"] == [
        [2 * j + i, n, n, verb, [[4 * i, 4 * j, min(4 * i + 4, 6), min(4 * j + 4, 10)]]]
        for j in range(3)
        for i in range(2)
        for n, verb in enumerate(["reads", "writes"])
    ]


@pytest.mark.parametrize("count", [1, 40, 3000])
@pytest.mark.parametrize("layout", [lambda a: a, np.transpose, lambda a: a[::-2, 3:70:3]])
def test_rectangles_cover_the_elements_in_any_layout(layout, count):
    base = np.arange(90 * 100).reshape(90, 100)
    array = layout(base)
    wanted = np.zeros(array.shape, bool)
    wanted.flat[np.random.default_rng(0).integers(array.size, size=count)] = True
    addresses = (base.ctypes.data + base.itemsize * array[wanted]).astype(np.uint64)
    boxes, exact = recording.rectangles(view_array(array, "x")[0], addresses)
    drawn = np.zeros_like(wanted)
    for top, left, bottom, right in boxes:
        drawn[top:bottom, left:right] = True
    assert len(boxes) <= recording.RECTANGLES_IN_ACCESS
    assert drawn[wanted].all()
    assert exact == (drawn == wanted).all()


def test_a_full_trace_says_what_it_leaves_out_and_still_runs_everything(out, monkeypatch):
    monkeypatch.setattr(recording, "RECTANGLES_IN_TRACE", 4)
    monkeypatch.setattr(recording, "LAUNCHES", 2)
    with pytest.raises(tilejit.KernelError), tilejit.trace(out):
        assert all(copy().all() for _ in range(3))
        copy(missing_rows=1)
    data = data_of(out)
    assert data["launches"][0]["cutAt"] == [0, 2, 0]
    assert [len(launch["faults"]) for launch in data["launches"]] == [0, 0, 1]
    assert data["leftOut"] == 1


def test_a_path_that_cannot_be_written_is_refused_before_anything_runs(tmp_path):
    with pytest.raises(tilejit.LaunchError, match="folder"), tilejit.trace(tmp_path / "no/t.html"):
        pytest.fail("the body ran")


def test_a_warm_cutile_launch_is_traced_only_inside_the_with(out):
    ct = pytest.importorskip("cuda.tile")
    import tilejit.cpu

    @ct.kernel
    def double(x):
        ct.store(x, (ct.bid(0),), 2 * ct.load(x, (ct.bid(0),), (4,)))

    x = np.ones(8, np.float32)
    ct.launch(None, (2,), double, (x,))
    with tilejit.trace(out):
        ct.launch(None, (2,), double, (x,))
    ct.launch(None, (2,), double, (x,))
    (launch,) = data_of(out)["launches"]
    assert x.tolist() == [8] * 8
    assert launch["lines"][0]["text"].startswith("ct.store(x")


@pytest.mark.parametrize(("rows", "status"), [(6, 0), (5, 1)])
def test_the_command_writes_the_page_even_if_the_kernel_faults(out, rows, status):
    options = f"--grid 2,3 --arg ones:6x10 --arg zeros:{rows}x10 --arg 6 --arg 10".split()
    result = CliRunner().invoke(commands, ["trace", "-", "-o", out, *options], input=copy_text())
    assert result.exit_code == status, result.output
    assert len(data_of(out)["launches"][0]["faults"]) == status


def test_the_command_does_not_overwrite_its_input(out):
    out.write_text(copy_text())
    assert CliRunner().invoke(commands, ["trace", str(out), "-o", str(out)]).exit_code == 2
    assert out.read_text() == copy_text()


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, out):
    """Opens the page. It must raise no error and ask for no other file."""
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield lambda: page.goto(out.as_uri()) and page
    page.close()
    assert (errors, requests) == ([], [out.as_uri()])


def panel(page, name):
    return page.get_by_label(name)


def colour_at(canvas, down, across):
    return tuple(canvas.evaluate(
        "(c, [y, x]) => [...c.getContext('2d').getImageData(x * c.width, y * c.height, 1, 1).data]",
        [down, across],
    ))  # fmt: skip


def point(canvas, down, across):
    box = canvas.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


BLANK = (0, 0, 0, 0)


def test_the_page_draws_and_filters_by_block_and_line(out, show):
    with tilejit.trace(out):
        copy()
    page = show()
    read, written = panel(page, "argument 'x', read"), panel(page, "argument 'y', written")
    assert page.title() == "copy, grid 2 \u00d7 3 \u00d7 1"
    assert "</script><script>" in page.inner_text("#lines")
    colours = {colour_at(read, y, x) for y in (0.1, 0.9) for x in (0.05, 0.55, 0.95)}
    assert len(colours - {BLANK}) == 6
    assert panel(page, "argument 'x', written").count() == 0
    page.mouse.move(*point(written, 0.9, 0.55))
    tip = "[5, 5] of argument 'y'\nblock (1, 1, 0) writes it at copy.mlir:8"
    assert page.inner_text("#tip") == tip
    page.mouse.click(*point(written, 0.9, 0.55))
    assert colour_at(read, 0.1, 0.05) == BLANK != colour_at(read, 0.9, 0.55)
    page.locator("#lines button").nth(1).click()
    assert colour_at(read, 0.9, 0.55) == BLANK != colour_at(written, 0.9, 0.55)


def test_the_page_opens_at_the_launch_that_failed_and_marks_the_fault(out, show):
    with pytest.raises(tilejit.KernelError), tilejit.trace(out):
        copy()
        copy(missing_rows=1)
    page = show()
    assert "block (1, 0, 0) writes element 50 of argument 'y'" in page.inner_text("#faults")
    assert "copy.mlir:8" in page.inner_text("#lines .faulty")
    red, green, *_ = colour_at(panel(page, "argument 'y', written"), 0.9, 0.05)
    assert red > 200 and green < 20
    page.select_option("#launch", index=0)
    assert page.inner_text("#faults") == ""


def test_a_large_array_gives_a_small_page_that_zooms(out, show):
    with tilejit.trace(out):
        copy((2048, 2000), tile=128)
    assert out.stat().st_size < 100_000
    page = show()
    read = panel(page, "argument 'x', read")
    page.mouse.move(*point(read, 0.51, 0.52))
    page.mouse.down()
    page.mouse.move(*point(read, 0.555, 0.57))
    page.mouse.up()
    assert colour_at(read, 0.01, 0.01) == colour_at(read, 0.99, 0.99) != BLANK  # one block's tile
    assert "rows 10" in page.locator("figcaption").first.inner_text()
    read.dblclick()
    assert BLANK != colour_at(read, 0.01, 0.01) != colour_at(read, 0.99, 0.99)
