// A port of `matmul` in kernels.py.
// Written in the style of cuTile Rust's output; it did not come from that compiler.
cuda_tile.module @port {
  entry @matmul_entry(
      %out_ptr: tile<ptr<f16>>, %out_dim_0: tile<i32>, %out_dim_1: tile<i32>,
      %out_stride_0: tile<i32>, %out_stride_1: tile<i32>, %out_partition_dim_0: tile<i32>,
      %out_partition_dim_1: tile<i32>, %out_partition_stride_0: tile<i32>, %out_partition_stride_1: tile<i32>,
      %a_ptr: tile<ptr<f16>>, %a_dim_0: tile<i32>, %a_dim_1: tile<i32>,
      %a_stride_0: tile<i32>, %a_stride_1: tile<i32>,
      %b_ptr: tile<ptr<f16>>, %b_dim_0: tile<i32>, %b_dim_1: tile<i32>,
      %b_stride_0: tile<i32>, %b_stride_1: tile<i32>) {
    %out_size_0 = assume bounded<0, ?>, %out_dim_0 : tile<i32>
    %out_size_1 = assume bounded<0, ?>, %out_dim_1 : tile<i32>
    %out_pitch = assume bounded<0, ?>, %out_stride_0 : tile<i32>
    %out_token = make_token : token
    %out_base = assume div_by<2>, %out_ptr : tile<ptr<f16>>
    %out = make_tensor_view %out_base, shape = [%out_size_0, %out_size_1], strides = [%out_pitch, 1]
        : tile<i32> -> tensor_view<?x?xf16, strides=[?,1]>

    %a_size_0 = assume bounded<0, ?>, %a_dim_0 : tile<i32>
    %a_size_1 = assume bounded<0, ?>, %a_dim_1 : tile<i32>
    %a_pitch = assume bounded<0, ?>, %a_stride_0 : tile<i32>
    %a_token = make_token : token
    %a_base = assume div_by<2>, %a_ptr : tile<ptr<f16>>
    %a = make_tensor_view %a_base, shape = [%a_size_0, %a_size_1], strides = [%a_pitch, 1]
        : tile<i32> -> tensor_view<?x?xf16, strides=[?,1]>

    %b_size_0 = assume bounded<0, ?>, %b_dim_0 : tile<i32>
    %b_size_1 = assume bounded<0, ?>, %b_dim_1 : tile<i32>
    %b_pitch = assume bounded<0, ?>, %b_stride_0 : tile<i32>
    %b_token = make_token : token
    %b_base = assume div_by<2>, %b_ptr : tile<ptr<f16>>
    %b = make_tensor_view %b_base, shape = [%b_size_0, %b_size_1], strides = [%b_pitch, 1]
        : tile<i32> -> tensor_view<?x?xf16, strides=[?,1]>

    %zero = constant <i32: 0> : tile<i32>
    %one = constant <i32: 1> : tile<i32>
    %tile = constant <i32: 32> : tile<i32>
    %group = constant <i32: 4> : tile<i32>
    %m, %depth = get_tensor_shape %a : tensor_view<?x?xf16, strides=[?,1]> -> tile<i32>
    %unused_depth, %n = get_tensor_shape %b : tensor_view<?x?xf16, strides=[?,1]> -> tile<i32>
    %rows = divi %m, %tile signed rounding<positive_inf> : tile<i32>
    %columns = divi %n, %tile signed rounding<positive_inf> : tile<i32>
    %steps_padded = addi %depth, %tile : tile<i32>
    %steps_last = subi %steps_padded, %one : tile<i32>
    %steps = divi %steps_last, %tile signed rounding<negative_inf> : tile<i32>

    %pid_x, %pid_y, %pid_z = get_tile_block_id : tile<i32>
    %pid = assume bounded<0, ?>, %pid_x : tile<i32>
    %per_group = muli %columns, %group : tile<i32>
    %group_id = divi %pid, %per_group signed rounding<negative_inf> : tile<i32>
    %first = muli %group, %group_id : tile<i32>
    %remaining = subi %rows, %first : tile<i32>
    %is_short = cmpi less_than %remaining, %group, signed : tile<i32> -> tile<i1>
    %height = if %is_short -> (tile<i32>) {
      yield %remaining : tile<i32>
    } else {
      yield %group : tile<i32>
    }
    %down = remi %pid, %height signed : tile<i32>
    %row = addi %first, %down : tile<i32>
    %in_group = remi %pid, %per_group signed : tile<i32>
    %column = divi %in_group, %height signed rounding<negative_inf> : tile<i32>

    %nothing = constant <f32: 0.0> : tile<f32>
    %nothing_2d = reshape %nothing : tile<f32> -> tile<1x1xf32>
    %start = broadcast %nothing_2d : tile<1x1xf32> -> tile<32x32xf32>
    %total = for %i in (%zero to %steps, step %one) : tile<i32>
        iter_values(%partial = %start) -> (tile<32x32xf32>) {
      %k = assume bounded<0, ?>, %i : tile<i32>
      %a_tiles = make_partition_view %a : partition_view<tile=(32x32), padding_value = zero, tensor_view<?x?xf16, strides=[?,1]>>
      %left, %a_loaded = load_view_tko weak %a_tiles[%row, %k] token = %a_token
          : partition_view<tile=(32x32), padding_value = zero, tensor_view<?x?xf16, strides=[?,1]>>, tile<i32>
          -> tile<32x32xf16>, token
      %b_tiles = make_partition_view %b : partition_view<tile=(32x32), padding_value = zero, tensor_view<?x?xf16, strides=[?,1]>>
      %right, %b_loaded = load_view_tko weak %b_tiles[%k, %column] token = %b_token
          : partition_view<tile=(32x32), padding_value = zero, tensor_view<?x?xf16, strides=[?,1]>>, tile<i32>
          -> tile<32x32xf16>, token
      %next = mmaf %left, %right, %partial : tile<32x32xf16>, tile<32x32xf16>, tile<32x32xf32>
      continue %next : tile<32x32xf32>
    }
    %narrow = ftof %total rounding<nearest_even> : tile<32x32xf32> -> tile<32x32xf16>
    %out_tiles = make_partition_view %out : partition_view<tile=(32x32), tensor_view<?x?xf16, strides=[?,1]>>
    %stored = store_view_tko weak %narrow, %out_tiles[%row, %column] token = %out_token
        : tile<32x32xf16>, partition_view<tile=(32x32), tensor_view<?x?xf16, strides=[?,1]>>, tile<i32> -> token
    return
  }
}
