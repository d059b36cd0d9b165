// A port of `vector_add` in kernels.py.
// Written in the style of cuTile Rust's output; it did not come from that compiler.
cuda_tile.module @port {
  entry @vector_add_entry(
      %out_ptr: tile<ptr<f32>>, %out_dim_0: tile<i32>, %out_stride_0: tile<i32>,
      %out_partition_dim_0: tile<i32>, %out_partition_stride_0: tile<i32>,
      %a_ptr: tile<ptr<f32>>, %a_dim_0: tile<i32>, %a_stride_0: tile<i32>,
      %b_ptr: tile<ptr<f32>>, %b_dim_0: tile<i32>, %b_stride_0: tile<i32>) {
    %out_size_0 = assume bounded<0, ?>, %out_dim_0 : tile<i32>
    %out_token = make_token : token
    %out_base = assume div_by<4>, %out_ptr : tile<ptr<f32>>
    %out = make_tensor_view %out_base, shape = [%out_size_0], strides = [1]
        : tile<i32> -> tensor_view<?xf32, strides=[1]>

    %a_size_0 = assume bounded<0, ?>, %a_dim_0 : tile<i32>
    %a_token = make_token : token
    %a_base = assume div_by<4>, %a_ptr : tile<ptr<f32>>
    %a = make_tensor_view %a_base, shape = [%a_size_0], strides = [1]
        : tile<i32> -> tensor_view<?xf32, strides=[1]>

    %b_size_0 = assume bounded<0, ?>, %b_dim_0 : tile<i32>
    %b_token = make_token : token
    %b_base = assume div_by<4>, %b_ptr : tile<ptr<f32>>
    %b = make_tensor_view %b_base, shape = [%b_size_0], strides = [1]
        : tile<i32> -> tensor_view<?xf32, strides=[1]>

    %unused_tile = constant <i32: 32> : tile<i32>
    %pid_x, %pid_y, %pid_z = get_tile_block_id : tile<i32>
    %pid = assume bounded<0, ?>, %pid_x : tile<i32>
    %b_tiles = make_partition_view %b : partition_view<tile=(32), padding_value = zero, tensor_view<?xf32, strides=[1]>>
    %right, %b_loaded = load_view_tko weak %b_tiles[%pid] token = %b_token
        : partition_view<tile=(32), padding_value = zero, tensor_view<?xf32, strides=[1]>>, tile<i32>
        -> tile<32xf32>, token
    %again_x, %again_y, %again_z = get_tile_block_id : tile<i32>
    %again = assume bounded<0, ?>, %again_x : tile<i32>
    %a_tiles = make_partition_view %a : partition_view<tile=(32), padding_value = zero, tensor_view<?xf32, strides=[1]>>
    %left, %a_loaded = load_view_tko weak %a_tiles[%again] token = %a_token
        : partition_view<tile=(32), padding_value = zero, tensor_view<?xf32, strides=[1]>>, tile<i32>
        -> tile<32xf32>, token
    %sum = addf %right, %left rounding<nearest_even> : tile<32xf32>
    %out_tiles = make_partition_view %out : partition_view<tile=(32), tensor_view<?xf32, strides=[1]>>
    %stored = store_view_tko weak %sum, %out_tiles[%pid] token = %out_token
        : tile<32xf32>, partition_view<tile=(32), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
    return
  }
}
