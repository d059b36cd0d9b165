// A port of `softmax` in kernels.py.
// Written in the style of cuTile Rust's output; it did not come from that compiler.
cuda_tile.module @port {
  entry @softmax_entry(
      %out_ptr: tile<ptr<f32>>, %out_dim_0: tile<i32>, %out_dim_1: tile<i32>,
      %out_stride_0: tile<i32>, %out_stride_1: tile<i32>, %out_partition_dim_0: tile<i32>,
      %out_partition_dim_1: tile<i32>, %out_partition_stride_0: tile<i32>, %out_partition_stride_1: tile<i32>,
      %x_ptr: tile<ptr<f32>>, %x_dim_0: tile<i32>, %x_dim_1: tile<i32>,
      %x_stride_0: tile<i32>, %x_stride_1: tile<i32>) {
    %out_size_0 = assume bounded<0, ?>, %out_dim_0 : tile<i32>
    %out_size_1 = assume bounded<0, ?>, %out_dim_1 : tile<i32>
    %out_pitch = assume bounded<0, ?>, %out_stride_0 : tile<i32>
    %out_token = make_token : token
    %out_base = assume div_by<4>, %out_ptr : tile<ptr<f32>>
    %out = make_tensor_view %out_base, shape = [%out_size_0, %out_size_1], strides = [%out_pitch, 1]
        : tile<i32> -> tensor_view<?x?xf32, strides=[?,1]>

    %x_size_0 = assume bounded<0, ?>, %x_dim_0 : tile<i32>
    %x_size_1 = assume bounded<0, ?>, %x_dim_1 : tile<i32>
    %x_pitch = assume bounded<0, ?>, %x_stride_0 : tile<i32>
    %x_token = make_token : token
    %x_base = assume div_by<4>, %x_ptr : tile<ptr<f32>>
    %x = make_tensor_view %x_base, shape = [%x_size_0, %x_size_1], strides = [%x_pitch, 1]
        : tile<i32> -> tensor_view<?x?xf32, strides=[?,1]>

    %unused_rows = constant <i32: 1> : tile<i32>
    %unused_width = constant <i32: 64> : tile<i32>
    %pid_x, %pid_y, %pid_z = get_tile_block_id : tile<i32>
    %pid = assume bounded<0, ?>, %pid_x : tile<i32>
    %zero = constant <i32: 0> : tile<i32>
    %x_tiles = make_partition_view %x : partition_view<tile=(1x64), padding_value = neg_inf, tensor_view<?x?xf32, strides=[?,1]>>
    %values, %x_loaded = load_view_tko weak %x_tiles[%pid, %zero] token = %x_token
        : partition_view<tile=(1x64), padding_value = neg_inf, tensor_view<?x?xf32, strides=[?,1]>>, tile<i32>
        -> tile<1x64xf32>, token
    %peak = reduce %values dim=1 identities=[0xFF800000 : f32] : tile<1x64xf32> -> tile<1xf32>
      (%x0: tile<f32>, %x1: tile<f32>) {
        %both = maxf %x1, %x0 : tile<f32>
        yield %both : tile<f32>
      }
    %peak_2d = reshape %peak : tile<1xf32> -> tile<1x1xf32>
    %peaks = broadcast %peak_2d : tile<1x1xf32> -> tile<1x64xf32>
    %shifted = subf %values, %peaks : tile<1x64xf32>
    %weights = exp %shifted : tile<1x64xf32>
    %total = reduce %weights dim=1 identities=[0.0 : f32] : tile<1x64xf32> -> tile<1xf32>
      (%x0: tile<f32>, %x1: tile<f32>) {
        %both = addf %x1, %x0 : tile<f32>
        yield %both : tile<f32>
      }
    %total_2d = reshape %total : tile<1xf32> -> tile<1x1xf32>
    %totals = broadcast %total_2d : tile<1x1xf32> -> tile<1x64xf32>
    %shares = divf %weights, %totals : tile<1x64xf32>
    %zero_again = constant <i32: 0> : tile<i32>
    %out_tiles = make_partition_view %out : partition_view<tile=(1x64), tensor_view<?x?xf32, strides=[?,1]>>
    %stored = store_view_tko weak %shares, %out_tiles[%pid, %zero_again] token = %out_token
        : tile<1x64xf32>, partition_view<tile=(1x64), tensor_view<?x?xf32, strides=[?,1]>>, tile<i32> -> token
    return
  }
}
