// out = a + b in Triton's style: tiles of pointers, and a mask for the last block.
// tilejit: --grid 3 --arg a=arange:3000 --arg b=ones:3000 --arg out=zeros:3000 --arg n=3000
cuda_tile.module @examples {
  entry @add(%a: tile<ptr<f32>>, %b: tile<ptr<f32>>, %out: tile<ptr<f32>>, %n: tile<i32>) {
    %block, %unused_y, %unused_z = get_tile_block_id : tile<i32>
    %size = constant <i32: 1024> : tile<i32>
    %start = muli %block, %size : tile<i32>
    %starts_1 = reshape %start : tile<i32> -> tile<1xi32>
    %starts = broadcast %starts_1 : tile<1xi32> -> tile<1024xi32>
    %lanes = iota : tile<1024xi32>
    %offsets = addi %starts, %lanes : tile<1024xi32>
    %limits_1 = reshape %n : tile<i32> -> tile<1xi32>
    %limits = broadcast %limits_1 : tile<1xi32> -> tile<1024xi32>
    %mask = cmpi less_than %offsets, %limits, signed : tile<1024xi32> -> tile<1024xi1>
    %zeros = constant <f32: 0.0> : tile<1024xf32>

    %a_bases_1 = reshape %a : tile<ptr<f32>> -> tile<1xptr<f32>>
    %a_bases = broadcast %a_bases_1 : tile<1xptr<f32>> -> tile<1024xptr<f32>>
    %a_pointers = offset %a_bases, %offsets : tile<1024xptr<f32>>, tile<1024xi32> -> tile<1024xptr<f32>>
    %a_values, %a_loaded = load_ptr_tko weak %a_pointers, %mask, %zeros
        : tile<1024xptr<f32>>, tile<1024xi1>, tile<1024xf32> -> tile<1024xf32>, token

    %b_bases_1 = reshape %b : tile<ptr<f32>> -> tile<1xptr<f32>>
    %b_bases = broadcast %b_bases_1 : tile<1xptr<f32>> -> tile<1024xptr<f32>>
    %b_pointers = offset %b_bases, %offsets : tile<1024xptr<f32>>, tile<1024xi32> -> tile<1024xptr<f32>>
    %b_values, %b_loaded = load_ptr_tko weak %b_pointers, %mask, %zeros
        : tile<1024xptr<f32>>, tile<1024xi1>, tile<1024xf32> -> tile<1024xf32>, token

    %out_bases_1 = reshape %out : tile<ptr<f32>> -> tile<1xptr<f32>>
    %out_bases = broadcast %out_bases_1 : tile<1xptr<f32>> -> tile<1024xptr<f32>>
    %out_pointers = offset %out_bases, %offsets : tile<1024xptr<f32>>, tile<1024xi32> -> tile<1024xptr<f32>>
    %sums = addf %a_values, %b_values : tile<1024xf32>
    %loaded = join_tokens %a_loaded, %b_loaded : token
    %stored = store_ptr_tko weak %out_pointers, %sums, %mask token=%loaded
        : tile<1024xptr<f32>>, tile<1024xf32>, tile<1024xi1> -> token
  }
}
