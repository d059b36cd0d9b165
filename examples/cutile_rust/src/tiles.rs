#[cutile::module]
pub mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    pub fn add<const N: i32>(
        out: &mut Tensor<f32, { [N] }>,
        a: &Tensor<f32, { [-1] }>,
        b: &Tensor<f32, { [-1] }>,
    ) {
        out.store(a.load_like(out) + b.load_like(out));
    }

    #[cutile::entry()]
    pub fn softmax<const M: i32, const N: i32>(
        out: &mut Tensor<f32, { [M, N] }>,
        x: &Tensor<f32, { [-1, -1] }>,
    ) {
        let rows: Tile<f32, { [M, N] }> = x.load_like(out);
        let peaks: Tile<f32, { [M] }> = reduce_max(rows, 1);
        let weights = exp(rows - peaks.reshape(shape![M, 1]).broadcast(shape![M, N]));
        let totals: Tile<f32, { [M] }> = reduce_sum(weights, 1);
        out.store(weights / totals.reshape(shape![M, 1]).broadcast(shape![M, N]));
    }

    #[cutile::entry()]
    pub fn matmul<const M: i32, const N: i32, const K: i32>(
        out: &mut Tensor<f32, { [M, N] }>,
        a: &Tensor<f32, { [-1, -1] }>,
        b: &Tensor<f32, { [-1, -1] }>,
    ) {
        let (row, column, _) = get_tile_block_id();
        let a_tiles = a.partition(shape![M, K]);
        let b_tiles = b.partition(shape![K, N]);
        let mut total: Tile<f32, { [M, N] }> = constant(0.0, shape![M, N]);
        for step in 0..num_tiles(&a_tiles, 1) {
            total = mma(a_tiles.load([row, step]), b_tiles.load([step, column]), total);
        }
        out.store(total);
    }
}
