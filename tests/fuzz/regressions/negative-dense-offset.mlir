// The interpreter padded a whole gathered tile whose dense offset was negative.
// launch: {"grid": [1, 1, 1], "threads": 1, "launches": 2, "cpu": "", "check": "bounds", "memories": {"m0": {"element": "i64", "size": 6758, "limit": null, "seed": 1433}, "m1": {"element": "i64", "size": 2944, "limit": null, "seed": 5328}, "m2": {"element": "i32", "size": 194, "limit": null, "seed": 7235}}, "arguments": {"v4": {"type": "tile<ptr<i64>>", "start": 0, "size": 6758, "layout": "flat", "memory": "m0"}, "v9": {"type": "tile<i32>", "value": -1}, "v12": {"type": "tile<i64>", "value": 2}, "v21": {"type": "tile<i32>", "value": -2943}, "v20": {"type": "tile<ptr<i64>>", "start": 0, "size": 2944, "layout": "reversed", "memory": "m1"}, "v23": {"type": "tile<i32>", "value": 64}, "v38": {"type": "tile<ptr<i32>>", "start": 0, "size": 194, "layout": "flat", "memory": "m2"}, "v39": {"type": "tile<i64>", "value": 3}, "v41": {"type": "tile<i64>", "value": 32}, "v44": {"type": "tile<i64>", "value": 2}}}
entry @main(%v4: tile<ptr<i64>>, %v9: tile<i32>, %v12: tile<i64>, %v21: tile<i32>, %v20: tile<ptr<i64>>, %v23: tile<i32>, %v38: tile<ptr<i32>>, %v39: tile<i64>, %v41: tile<i64>, %v44: tile<i64>) {
  %v1, %v2, %v3 = get_tile_block_id : tile<i32>
  %v5 = constant <i32: 6630> : tile<i32>
  %v6 = offset %v4, %v5 : tile<ptr<i64>>, tile<i32> -> tile<ptr<i64>>
  %v7 = constant <i32: -130> : tile<i32>
  %v8_tensor = make_tensor_view %v6, shape = [128, 52], strides = [1, %v7] : tile<i32> -> tensor_view<128x52xi64, strides=[1,?]>
  %v8 = make_gather_scatter_view %v8_tensor : gather_scatter_view<tile=(64x16), padding_value = zero, tensor_view<128x52xi64, strides=[1,?]>, sparse_dim=1>
  %v10 = addi %v1, %v9  : tile<i32>
  %v11 = exti %v10 signed : tile<i32> -> tile<i64>
  %v13 = reshape %v12 : tile<i64> -> tile<1xi64>
  %v14 = broadcast %v13 : tile<1xi64> -> tile<16xi64>
  %v15 = constant <i64: 54> : tile<16xi64>
  %v16 = remi %v14, %v15 signed : tile<16xi64>
  %v17, %v17_token = load_view_tko weak %v8[%v11, %v16] : gather_scatter_view<tile=(64x16), padding_value = zero, tensor_view<128x52xi64, strides=[1,?]>, sparse_dim=1>, tile<i64>, tile<16xi64> -> tile<64x16xi64>, token
  %v18 = mini %v17, %v17 unsigned : tile<64x16xi64>
  %v19 = addi %v18, %v17  : tile<64x16xi64>
  %v22 = offset %v20, %v21 : tile<ptr<i64>>, tile<i32> -> tile<ptr<i64>>
  %v24 = constant <i32: 46> : tile<i32>
  %v25 = constant <i32: 46> : tile<i32>
  %v26 = constant <i32: 1> : tile<i32>
  %v27_tensor = make_tensor_view %v22, shape = [%v23, %v24], strides = [%v25, %v26] : tile<i32> -> tensor_view<?x?xi64, strides=[?,?]>
  %v27 = make_partition_view %v27_tensor : partition_view<tile=(64x16), tensor_view<?x?xi64, strides=[?,?]>, dim_map=[0, 1]>
  %v28 = constant <i32: 0> : tile<i32>
  %v29 = atomic_red_view_tko relaxed device %v27[%v28, %v1], umax, %v19 : tile<64x16xi64>, partition_view<tile=(64x16), tensor_view<?x?xi64, strides=[?,?]>, dim_map=[0, 1]>, tile<i32> -> token
  %v30 = iota : tile<2xi8>
  %v31 = exti %v30 signed : tile<2xi8> -> tile<2xi32>
  %v32 = reshape %v31 : tile<2xi32> -> tile<1x1x2xi32>
  %v33 = broadcast %v32 : tile<1x1x2xi32> -> tile<32x8x2xi32>
  %v34 = scan %v33 dim=2 reverse=false identities=[1 : i32] : tile<32x8x2xi32> -> tile<32x8x2xi32> (%v35: tile<i32>, %v36: tile<i32>) {
    %v37 = muli %v36, %v35  : tile<i32>
    yield %v37 : tile<i32>
  }
  %v40 = constant <i64: 2> : tile<i64>
  %v42 = constant <i64: 65> : tile<i64>
  %v43 = constant <i64: 1> : tile<i64>
  %v45_tensor = make_tensor_view %v38, shape = [%v39, %v40, %v41], strides = [%v42, %v43, %v44] : tile<i64> -> tensor_view<?x?x?xi32, strides=[?,?,?]>
  %v45 = make_partition_view %v45_tensor : partition_view<tile=(32x8x2), tensor_view<?x?x?xi32, strides=[?,?,?]>, dim_map=[2, 0, 1]>
  %v46 = constant <i32: 0> : tile<i32>
  %v47 = store_view_tko weak %v34, %v45[%v46, %v1, %v2] : tile<32x8x2xi32>, partition_view<tile=(32x8x2), tensor_view<?x?x?xi32, strides=[?,?,?]>, dim_map=[2, 0, 1]>, tile<i32> -> token
}
