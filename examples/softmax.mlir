// Softmax of four numbers.
// tilejit: --grid 1 --arg x=1,2,3,4 --arg out=zeros:4
cuda_tile.module @examples {
  entry @softmax(%x: tile<ptr<f32>>, %out: tile<ptr<f32>>) {
    %zero = constant <i32: 0> : tile<i32>
    %x_view = make_tensor_view %x, shape = [4], strides = [1] : tensor_view<4xf32, strides=[1]>
    %x_tiles = make_partition_view %x_view : partition_view<tile=(4), tensor_view<4xf32, strides=[1]>>
    %values, %loaded = load_view_tko weak %x_tiles[%zero]
        : partition_view<tile=(4), tensor_view<4xf32, strides=[1]>>, tile<i32> -> tile<4xf32>, token

    // Subtracting the maximum keeps exp from overflowing. 0xFF800000 is -inf.
    %peak = reduce %values dim=0 identities=[0xFF800000 : f32] : tile<4xf32> -> tile<f32>
      (%a: tile<f32>, %b: tile<f32>) {
        %larger = maxf %a, %b : tile<f32>
        yield %larger : tile<f32>
      }
    %peak_1 = reshape %peak : tile<f32> -> tile<1xf32>
    %peaks = broadcast %peak_1 : tile<1xf32> -> tile<4xf32>
    %shifted = subf %values, %peaks : tile<4xf32>
    %weights = exp %shifted : tile<4xf32>

    %total = reduce %weights dim=0 identities=[0.0 : f32] : tile<4xf32> -> tile<f32>
      (%a: tile<f32>, %b: tile<f32>) {
        %sum = addf %a, %b : tile<f32>
        yield %sum : tile<f32>
      }
    %total_1 = reshape %total : tile<f32> -> tile<1xf32>
    %totals = broadcast %total_1 : tile<1xf32> -> tile<4xf32>
    %shares = divf %weights, %totals : tile<4xf32>

    %out_view = make_tensor_view %out, shape = [4], strides = [1] : tensor_view<4xf32, strides=[1]>
    %out_tiles = make_partition_view %out_view : partition_view<tile=(4), tensor_view<4xf32, strides=[1]>>
    %stored = store_view_tko weak %shares, %out_tiles[%zero] token=%loaded
        : tile<4xf32>, partition_view<tile=(4), tensor_view<4xf32, strides=[1]>>, tile<i32> -> token
  }
}
