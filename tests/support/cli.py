"""Runs the command, and makes small kernels for it."""

from click.testing import CliRunner

from tests.support import ROOT
from tilejit.cli.main import commands

SOFTMAX = str(ROOT / "examples" / "softmax.mlir")
ENDLESS = "entry @k() { loop { continue } }"


def invoke(*words, stdin=None):
    return CliRunner().invoke(commands, list(map(str, words)), stdin, catch_exceptions=False)


def run(text, *words):
    return invoke("run", "-", *words, stdin=text)


def copying(element="f32", size="4", name="copy"):
    """Copies x to out, four elements to a block. With a size of "?" it also takes n."""
    tensor = f"tensor_view<{size}x{element}, strides=[1]>"
    view, tile = f"partition_view<tile=(4), {tensor}>", f"tile<4x{element}>"
    n, shape, index = (", %n: tile<i32>", "%n", "tile<i32> -> ") if size == "?" else ("", size, "")
    return f"""entry @{name}(%x: tile<ptr<{element}>>, %out: tile<ptr<{element}>>{n}) {{
  %i, %j, %k = get_tile_block_id : tile<i32>
  %x_tensor = make_tensor_view %x, shape = [{shape}], strides = [1] : {index}{tensor}
  %out_tensor = make_tensor_view %out, shape = [{shape}], strides = [1] : {index}{tensor}
  %x_view = make_partition_view %x_tensor : {view}
  %out_view = make_partition_view %out_tensor : {view}
  %v, %t = load_view_tko weak %x_view[%i] : {view}, tile<i32> -> {tile}, token
  %u = store_view_tko weak %v, %out_view[%i] : {tile}, {view}, tile<i32> -> token
}}
"""
