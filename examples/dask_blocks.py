"""Runs a kernel over a Dask array that is larger than any worker's memory.

    python examples/dask_blocks.py        # needs dask[array,distributed]

The kernel pickles as its Tile IR, and each worker compiles it for its own CPU.
"""

from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import tilejit

WORKER_BYTES = 512 << 20
ELEMENTS = 150_000_001  # 572 MiB of float32
CHUNK = 1 << 22
TILE = 1024

SQUARE = """
!array = tensor_view<?xf32, strides=[1]>
!tiles = partition_view<tile=(1024), !array>
entry @square(%x: tile<ptr<f32>>, %out: tile<ptr<f32>>, %n: tile<i32>) {
  %block, %y, %z = get_tile_block_id : tile<i32>
  %x_array = make_tensor_view %x, shape = [%n], strides = [1] : tile<i32> -> !array
  %out_array = make_tensor_view %out, shape = [%n], strides = [1] : tile<i32> -> !array
  %x_tiles = make_partition_view %x_array : !tiles
  %out_tiles = make_partition_view %out_array : !tiles
  %values, %read = load_view_tko weak %x_tiles[%block] : !tiles, tile<i32> -> tile<1024xf32>, token
  %squares = mulf %values, %values : tile<1024xf32>
  %written = store_view_tko weak %squares, %out_tiles[%block]
      : tile<1024xf32>, !tiles, tile<i32> -> token
}
"""


def square_chunk(chunk: np.ndarray, kernel: Any) -> np.ndarray:
    chunk = np.ascontiguousarray(chunk)
    out = np.empty_like(chunk)
    kernel.launch(-(-chunk.size // TILE), chunk, out, chunk.size)
    return out


def sum_of_squares(elements: int) -> float:
    """Of 0, 1, ..., 15, 0, 1, ... Only a few chunks exist at any time."""
    kernel = tilejit.compile(tilejit.parse(SQUARE))
    x = (da.arange(elements, chunks=CHUNK, dtype=np.int32) & 15).astype(np.float32)
    squares = x.map_blocks(square_chunk, kernel=kernel, meta=np.empty(0, np.float32))
    return float(squares.sum(dtype=np.float64).compute())


def main() -> None:
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(tilejit.set_num_threads, 1)  # the workers already fill the cores
        total = sum_of_squares(ELEMENTS)
    print(f"{ELEMENTS * 4 >> 20} MiB through two workers of {WORKER_BYTES >> 20} MiB each")
    print(f"sum of squares: {total:.0f}")


if __name__ == "__main__":
    main()
