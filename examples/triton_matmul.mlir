// out = a @ b in Triton's style: tiles of pointers with masks, carried through the K loop.
// The matrices are row-major, m by k and k by n. The grid is ceil(m / 128) by ceil(n / 128).
// tilejit: --grid 2,1 --arg a=rand:200x70 --arg b=rand:70x90 --arg out=zeros:200x90 --arg m=200 --arg n=90 --arg k=70
cuda_tile.module @examples {
  entry @matmul(%a: tile<ptr<f32>>, %b: tile<ptr<f32>>, %out: tile<ptr<f32>>,
                %m: tile<i32>, %n: tile<i32>, %k: tile<i32>) {
    %block_m, %block_n, %unused_z = get_tile_block_id : tile<i32>
    %zero = constant <i32: 0> : tile<i32>
    %depth = constant <i32: 32> : tile<i32>
    %side = constant <i32: 128> : tile<i32>
    %side_lanes = iota : tile<128xi32>
    %depth_lanes = iota : tile<32xi32>
    %depth_across = reshape %depth_lanes : tile<32xi32> -> tile<1x32xi32>
    %depth_down = reshape %depth_lanes : tile<32xi32> -> tile<32x1xi32>

    // This block's rows, and which of them exist.
    %first_row = muli %block_m, %side : tile<i32>
    %first_rows_1 = reshape %first_row : tile<i32> -> tile<1x1xi32>
    %first_rows = broadcast %first_rows_1 : tile<1x1xi32> -> tile<128x1xi32>
    %row_lanes = reshape %side_lanes : tile<128xi32> -> tile<128x1xi32>
    %rows = addi %first_rows, %row_lanes : tile<128x1xi32>
    %row_limits_1 = reshape %m : tile<i32> -> tile<1x1xi32>
    %row_limits = broadcast %row_limits_1 : tile<1x1xi32> -> tile<128x1xi32>
    %row_exists = cmpi less_than %rows, %row_limits, signed : tile<128x1xi32> -> tile<128x1xi1>

    // This block's columns, and which of them exist.
    %first_column = muli %block_n, %side : tile<i32>
    %first_columns_1 = reshape %first_column : tile<i32> -> tile<1x1xi32>
    %first_columns = broadcast %first_columns_1 : tile<1x1xi32> -> tile<1x128xi32>
    %column_lanes = reshape %side_lanes : tile<128xi32> -> tile<1x128xi32>
    %columns = addi %first_columns, %column_lanes : tile<1x128xi32>
    %column_limits_1 = reshape %n : tile<i32> -> tile<1x1xi32>
    %column_limits = broadcast %column_limits_1 : tile<1x1xi32> -> tile<1x128xi32>
    %column_exists = cmpi less_than %columns, %column_limits, signed : tile<1x128xi32> -> tile<1x128xi1>

    // a + rows * k + depth
    %a_strides_1 = reshape %k : tile<i32> -> tile<1x1xi32>
    %a_strides = broadcast %a_strides_1 : tile<1x1xi32> -> tile<128x1xi32>
    %a_row_starts = muli %rows, %a_strides : tile<128x1xi32>
    %a_down = broadcast %a_row_starts : tile<128x1xi32> -> tile<128x32xi32>
    %a_across = broadcast %depth_across : tile<1x32xi32> -> tile<128x32xi32>
    %a_offsets = addi %a_down, %a_across : tile<128x32xi32>
    %a_bases_1 = reshape %a : tile<ptr<f32>> -> tile<1x1xptr<f32>>
    %a_bases = broadcast %a_bases_1 : tile<1x1xptr<f32>> -> tile<128x32xptr<f32>>
    %a_first = offset %a_bases, %a_offsets
        : tile<128x32xptr<f32>>, tile<128x32xi32> -> tile<128x32xptr<f32>>
    %a_step = constant <i32: 32> : tile<128x32xi32>
    %a_rows_exist = broadcast %row_exists : tile<128x1xi1> -> tile<128x32xi1>
    %a_zeros = constant <f32: 0.0> : tile<128x32xf32>

    // b + depth * n + columns
    %b_strides_1 = reshape %n : tile<i32> -> tile<1x1xi32>
    %b_strides = broadcast %b_strides_1 : tile<1x1xi32> -> tile<32x1xi32>
    %b_row_starts = muli %depth_down, %b_strides : tile<32x1xi32>
    %b_down = broadcast %b_row_starts : tile<32x1xi32> -> tile<32x128xi32>
    %b_across = broadcast %columns : tile<1x128xi32> -> tile<32x128xi32>
    %b_offsets = addi %b_down, %b_across : tile<32x128xi32>
    %b_bases_1 = reshape %b : tile<ptr<f32>> -> tile<1x1xptr<f32>>
    %b_bases = broadcast %b_bases_1 : tile<1x1xptr<f32>> -> tile<32x128xptr<f32>>
    %b_first = offset %b_bases, %b_offsets
        : tile<32x128xptr<f32>>, tile<32x128xi32> -> tile<32x128xptr<f32>>
    %b_jump = muli %depth, %n : tile<i32>
    %b_step_1 = reshape %b_jump : tile<i32> -> tile<1x1xi32>
    %b_step = broadcast %b_step_1 : tile<1x1xi32> -> tile<32x128xi32>
    %b_columns_exist = broadcast %column_exists : tile<1x128xi1> -> tile<32x128xi1>
    %b_zeros = constant <f32: 0.0> : tile<32x128xf32>

    %zeros = constant <f32: 0.0> : tile<128x128xf32>
    %product, %a_last, %b_last = for %done in (%zero to %k, step %depth) : tile<i32>
        iter_values(%total = %zeros, %a_pointers = %a_first, %b_pointers = %b_first)
        -> (tile<128x128xf32>, tile<128x32xptr<f32>>, tile<32x128xptr<f32>>) {
      %left = subi %k, %done : tile<i32>

      %a_left_1 = reshape %left : tile<i32> -> tile<1x1xi32>
      %a_left = broadcast %a_left_1 : tile<1x1xi32> -> tile<1x32xi32>
      %a_inside = cmpi less_than %depth_across, %a_left, signed : tile<1x32xi32> -> tile<1x32xi1>
      %a_depth_exists = broadcast %a_inside : tile<1x32xi1> -> tile<128x32xi1>
      %a_mask = andi %a_rows_exist, %a_depth_exists : tile<128x32xi1>
      %a_tile, %a_loaded = load_ptr_tko weak %a_pointers, %a_mask, %a_zeros
          : tile<128x32xptr<f32>>, tile<128x32xi1>, tile<128x32xf32> -> tile<128x32xf32>, token
      %a_next = offset %a_pointers, %a_step
          : tile<128x32xptr<f32>>, tile<128x32xi32> -> tile<128x32xptr<f32>>

      %b_left_1 = reshape %left : tile<i32> -> tile<1x1xi32>
      %b_left = broadcast %b_left_1 : tile<1x1xi32> -> tile<32x1xi32>
      %b_inside = cmpi less_than %depth_down, %b_left, signed : tile<32x1xi32> -> tile<32x1xi1>
      %b_depth_exists = broadcast %b_inside : tile<32x1xi1> -> tile<32x128xi1>
      %b_mask = andi %b_columns_exist, %b_depth_exists : tile<32x128xi1>
      %b_tile, %b_loaded = load_ptr_tko weak %b_pointers, %b_mask, %b_zeros
          : tile<32x128xptr<f32>>, tile<32x128xi1>, tile<32x128xf32> -> tile<32x128xf32>, token
      %b_next = offset %b_pointers, %b_step
          : tile<32x128xptr<f32>>, tile<32x128xi32> -> tile<32x128xptr<f32>>

      %next = mmaf %a_tile, %b_tile, %total : tile<128x32xf32>, tile<32x128xf32>, tile<128x128xf32>
      continue %next, %a_next, %b_next : tile<128x128xf32>, tile<128x32xptr<f32>>, tile<32x128xptr<f32>>
    }

    // out + rows * n + columns
    %out_strides_1 = reshape %n : tile<i32> -> tile<1x1xi32>
    %out_strides = broadcast %out_strides_1 : tile<1x1xi32> -> tile<128x1xi32>
    %out_row_starts = muli %rows, %out_strides : tile<128x1xi32>
    %out_down = broadcast %out_row_starts : tile<128x1xi32> -> tile<128x128xi32>
    %out_across = broadcast %columns : tile<1x128xi32> -> tile<128x128xi32>
    %out_offsets = addi %out_down, %out_across : tile<128x128xi32>
    %out_bases_1 = reshape %out : tile<ptr<f32>> -> tile<1x1xptr<f32>>
    %out_bases = broadcast %out_bases_1 : tile<1x1xptr<f32>> -> tile<128x128xptr<f32>>
    %out_pointers = offset %out_bases, %out_offsets
        : tile<128x128xptr<f32>>, tile<128x128xi32> -> tile<128x128xptr<f32>>
    %out_rows_exist = broadcast %row_exists : tile<128x1xi1> -> tile<128x128xi1>
    %out_columns_exist = broadcast %column_exists : tile<1x128xi1> -> tile<128x128xi1>
    %out_mask = andi %out_rows_exist, %out_columns_exist : tile<128x128xi1>
    %stored = store_ptr_tko weak %out_pointers, %product, %out_mask
        : tile<128x128xptr<f32>>, tile<128x128xf32>, tile<128x128xi1> -> token
  }
}
