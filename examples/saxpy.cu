// tilejit: --entry 'saxpy<float, 4>' --grid 2 --arg x=arange:7 --arg y=ones:7 --arg a=2 --arg n=7
#include <cuda_tile.h>

namespace ct = cuda::tiles;

template <typename T, int TILE>
__tile_global__ void saxpy(const T* x, T* y, T a, int n) {
    auto x_tiles = ct::partition_view{ct::tensor_span{x, ct::extents{n}}, ct::shape<TILE>{}};
    auto y_tiles = ct::partition_view{ct::tensor_span{y, ct::extents{n}}, ct::shape<TILE>{}};
    int block = ct::bid().x;
    y_tiles.store_masked(a * x_tiles.load_masked(block) + y_tiles.load_masked(block), block);
}
