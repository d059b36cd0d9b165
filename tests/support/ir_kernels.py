"""Small kernels for the tests of the runtime."""

import tilejit

ADD_CONSTANT = """entry @add(%x: tile<ptr<f32>>, %out: tile<ptr<f32>>, %n: tile<i32>) {
  %i, %j, %k = get_tile_block_id : tile<i32>
  %tx = make_tensor_view %x, shape = [%n], strides = [1] : tile<i32> -> VIEW
  %to = make_tensor_view %out, shape = [%n], strides = [1] : tile<i32> -> VIEW
  %vx = make_partition_view %tx : TILES
  %vo = make_partition_view %to : TILES
  %v, %t = load_view_tko weak %vx[%i] : TILES, tile<i32> -> tile<64xf32>, token
  %c = constant <f32: AMOUNT> : tile<64xf32>
  %s = addf %v, %c : tile<64xf32>
  store_view_tko weak %s, %vo[%i] : tile<64xf32>, TILES, tile<i32> -> token
}""".replace("TILES", "partition_view<tile=(64), VIEW>").replace(
    "VIEW", "tensor_view<?xf32, strides=[1]>"
)

# Block 0 returns at once, so that the caller may be left waiting for a worker.
ENDLESS = """entry @endless() {
  %i, %j, %k = get_tile_block_id : tile<i32>
  %x, %y, %z = get_num_tile_blocks : tile<i32>
  %next = addi %i, %y : tile<i32>
  %last = cmpi equal %next, %x, signed : tile<i32> -> tile<i1>
  if %last { loop { continue } }
}"""

# Each block waits until the one before it has had its turn.
TURNS = """entry @turns(%turn: tile<ptr<i32>>, %failing: tile<i32>) {
  %i, %j, %k = get_tile_block_id : tile<i32>
  loop {
    %seen, %t = load_ptr_tko acquire device %turn : tile<ptr<i32>> -> tile<i32>, token
    %mine = cmpi equal %seen, %i, signed : tile<i32> -> tile<i1>
    if %mine { break }
  }
  %fine = cmpi not_equal %i, %failing, signed : tile<i32> -> tile<i1>
  assert %fine, "gave up" : tile<i1>
  %one = constant <i32: 1> : tile<i32>
  %next = addi %i, %one : tile<i32>
  store_ptr_tko release device %turn, %next : tile<ptr<i32>>, tile<i32> -> token
}"""


def compiled(text):
    return tilejit.compile(tilejit.parse(text, "k.mlir"), engine="jit")


def adder(amount=1.0):
    return compiled(ADD_CONSTANT.replace("AMOUNT", repr(float(amount))))


def check_adder(kernel, amount=1.0, size=1 << 18):
    import numpy as np

    x, out = np.arange(size, dtype=np.float32), np.zeros(size, np.float32)
    kernel.launch(-(-size // 64), x, out, size)
    np.testing.assert_array_equal(out, x + np.float32(amount))
