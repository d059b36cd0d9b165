"""Machine code loads wherever the process has room for it."""

import subprocess
import sys

from tests.support.platforms import needs_posix

# Large libraries, such as torch's for CUDA, leave small holes gigabytes from the next free range.
SCRIPT = """
import mmap, numpy as np, tilejit
tensor = "tensor_view<64xf32, strides=[1]>"
view = f"partition_view<tile=(64), {tensor}>"
sines = "".join(f"%y{n + 1} = sin %y{n} : tile<64xf32>\\n" for n in range(8))
module = tilejit.parse(f'''entry @k(%p: tile<ptr<f32>>) {{
    %z = constant <i32: 0> : tile<i32>
    %t = make_tensor_view %p, shape = [64], strides = [1] : {tensor}
    %v = make_partition_view %t : {view}
    %y0, %k = load_view_tko weak %v[%z] : {view}, tile<i32> -> tile<64xf32>, token
    {sines} store_view_tko weak %y8, %v[%z] : tile<64xf32>, {view}, tile<i32> -> token }}''')
expected, kernels = 1.0, []
for _ in range(8):
    expected = np.sin(expected)
above = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)]
wall = mmap.mmap(-1, 5 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, prot=0)
below = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)]
for hole in above[-200::10]:
    hole.close()
    kernels.append(tilejit.compile(module))
    kernels[-1].launch(1, x := np.ones(64, np.float32))
    np.testing.assert_allclose(x, expected, rtol=1e-6)
"""


@needs_posix("mapping of pages that nothing may touch")
def test_code_finds_its_constants_in_a_fragmented_address_space():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
