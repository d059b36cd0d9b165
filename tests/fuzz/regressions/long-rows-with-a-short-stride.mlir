// launch: {"grid": [1, 1, 1], "threads": 1, "launches": 1, "cpu": "", "check": "bounds", "memories": {"m3": {"element": "f32", "size": 6655, "limit": null, "seed": 7231}}, "arguments": {"v44": {"type": "tile<ptr<f32>>", "start": 0, "size": 6655, "layout": "flat", "memory": "m3"}}}
entry @main(%v44: tile<ptr<f32>>) {
  %v1, %v2, %v3 = get_tile_block_id : tile<i32>
  %v14 = constant <f32: 1.0> : tile<8x256xf32>
  %v45_tensor = make_tensor_view %v44, shape = [13, 256], strides = [2, 26] : tensor_view<13x256xf32, strides=[2,26]>
  %v45 = make_partition_view %v45_tensor : partition_view<tile=(8x256), tensor_view<13x256xf32, strides=[2,26]>, dim_map=[0, 1]>
  %v47 = store_view_tko weak %v14, %v45[%v1, %v2] : tile<8x256xf32>, partition_view<tile=(8x256), tensor_view<13x256xf32, strides=[2,26]>, dim_map=[0, 1]>, tile<i32> -> token
}
