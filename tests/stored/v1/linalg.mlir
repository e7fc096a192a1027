"builtin.module"() ({
  "func.func"() <{sym_name = "main", function_type = (tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xi8>, arg_attrs = [{tosaport.name = "x", tosaport.dtype = "float32"}], res_attrs = [{tosaport.name = "y", tosaport.dtype = "uint8", tosaport.scale = array<f64: 0.25>, tosaport.zero_point = array<i64: 120>}]}> ({
  ^bb0(%0: tensor<1x2x3x3xf32> loc(#loc0)):
    %1 = "tensor.empty"() : () -> tensor<1x2x3x3xi8> loc(#loc1)
    %2 = "arith.constant"() <{value = 32.0 : f32}> : () -> f32
    %3 = "arith.constant"() <{value = -120.0 : f32}> : () -> f32
    %4 = "arith.constant"() <{value = 135.0 : f32}> : () -> f32
    %5 = "arith.constant"() <{value = -2147483648.0 : f32}> : () -> f32
    %6 = "arith.constant"() <{value = 2147483520.0 : f32}> : () -> f32
    %7 = "arith.constant"() <{value = 2147483648.0 : f32}> : () -> f32
    %8 = "arith.constant"() <{value = 2147483647 : i32}> : () -> i32
    %9 = "arith.constant"() <{value = -8 : i32}> : () -> i32
    %10 = "linalg.generic"(%0, %1) <{indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = [#linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>], operandSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%11: f32, %12: i8):
      %13 = "arith.mulf"(%11, %2) : (f32, f32) -> f32
      %14 = "arith.maxnumf"(%13, %3) : (f32, f32) -> f32
      %15 = "arith.minimumf"(%14, %4) : (f32, f32) -> f32
      %16 = "math.roundeven"(%15) : (f32) -> f32
      %17 = "arith.maximumf"(%16, %5) : (f32, f32) -> f32
      %18 = "arith.minimumf"(%17, %6) : (f32, f32) -> f32
      %19 = "arith.fptosi"(%18) : (f32) -> i32
      %20 = "arith.cmpf"(%17, %7) <{predicate = 3 : i64}> : (f32, f32) -> i1
      %21 = "arith.select"(%20, %8, %19) : (i1, i32, i32) -> i32
      %22 = "arith.addi"(%21, %9) : (i32, i32) -> i32
      %23 = "arith.trunci"(%22) : (i32) -> i8
      "linalg.yield"(%23) : (i8) -> ()
    }) : (tensor<1x2x3x3xf32>, tensor<1x2x3x3xi8>) -> tensor<1x2x3x3xi8> loc(#loc2)
    %24 = "tensor.empty"() : () -> tensor<1x3x3x2xi8> loc(#loc3)
    %25 = "linalg.transpose"(%10, %24) <{permutation = array<i64: 0, 2, 3, 1>}> ({
    ^bb0(%26: i8, %27: i8):
      "linalg.yield"(%26) : (i8) -> ()
    }) : (tensor<1x2x3x3xi8>, tensor<1x3x3x2xi8>) -> tensor<1x3x3x2xi8> loc(#loc4)
    %28 = "tensor.empty"() : () -> tensor<1x3x3x2xi32> loc(#loc3)
    %29 = "arith.constant"() <{value = 0 : i32}> : () -> i32
    %30 = "linalg.fill"(%29, %28) <{operandSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%31: i32, %32: i32):
      "linalg.yield"(%31) : (i32) -> ()
    }) : (i32, tensor<1x3x3x2xi32>) -> tensor<1x3x3x2xi32> loc(#loc3)
    %33 = "arith.constant"() <{value = dense<[[[[90, -31]]], [[[17, 64]]]]> : tensor<2x1x1x2xi8>}> : () -> tensor<2x1x1x2xi8>
    %34 = "linalg.conv_2d_nhwc_fhwc_q"(%25, %33, %9, %29, %30) <{strides = dense<[1, 1]> : tensor<2xi64>, dilations = dense<[1, 1]> : tensor<2xi64>, operandSegmentSizes = array<i32: 4, 1>}> ({
    ^bb0(%35: i8, %36: i8, %37: i32, %38: i32, %39: i32):
      %40 = "arith.extsi"(%35) : (i8) -> i32
      %41 = "arith.subi"(%40, %37) : (i32, i32) -> i32
      %42 = "arith.extsi"(%36) : (i8) -> i32
      %43 = "arith.subi"(%42, %38) : (i32, i32) -> i32
      %44 = "arith.muli"(%41, %43) : (i32, i32) -> i32
      %45 = "arith.addi"(%39, %44) : (i32, i32) -> i32
      "linalg.yield"(%45) : (i32) -> ()
    }) : (tensor<1x3x3x2xi8>, tensor<2x1x1x2xi8>, i32, i32, tensor<1x3x3x2xi32>) -> tensor<1x3x3x2xi32> loc(#loc3)
    %46 = "tensor.empty"() : () -> tensor<1x3x3x2xi8> loc(#loc3)
    %47 = "arith.constant"() <{value = 1073741824 : i64}> : () -> i64
    %48 = "arith.constant"() <{value = 137438953472 : i64}> : () -> i64
    %49 = "arith.constant"() <{value = 38 : i64}> : () -> i64
    %50 = "arith.constant"() <{value = -128 : i32}> : () -> i32
    %51 = "arith.constant"() <{value = 127 : i32}> : () -> i32
    %52 = "linalg.generic"(%34, %46) <{indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = [#linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>], operandSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%53: i32, %54: i8):
      %55 = "arith.extsi"(%53) : (i32) -> i64
      %56 = "arith.muli"(%55, %47) : (i64, i64) -> i64
      %57 = "arith.addi"(%56, %48) : (i64, i64) -> i64
      %58 = "arith.shrsi"(%57, %49) : (i64, i64) -> i64
      %59 = "arith.trunci"(%58) : (i64) -> i32
      %60 = "arith.addi"(%59, %9) : (i32, i32) -> i32
      %61 = "arith.maxsi"(%60, %50) : (i32, i32) -> i32
      %62 = "arith.minsi"(%61, %51) : (i32, i32) -> i32
      %63 = "arith.trunci"(%62) : (i32) -> i8
      "linalg.yield"(%63) : (i8) -> ()
    }) : (tensor<1x3x3x2xi32>, tensor<1x3x3x2xi8>) -> tensor<1x3x3x2xi8> loc(#loc5)
    %64 = "tensor.empty"() : () -> tensor<1x3x3x2xi8> loc(#loc6)
    %65 = "arith.constant"() <{value = 536870912 : i64}> : () -> i64
    %66 = "arith.constant"() <{value = 30 : i64}> : () -> i64
    %67 = "arith.constant"() <{value = 128 : i32}> : () -> i32
    %68 = "arith.constant"() <{value = 255 : i32}> : () -> i32
    %69 = "linalg.generic"(%52, %64) <{indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = [#linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>, #linalg.iterator_type<parallel>], operandSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%70: i8, %71: i8):
      %72 = "arith.extsi"(%70) : (i8) -> i32
      %73 = "arith.extsi"(%72) : (i32) -> i64
      %74 = "arith.muli"(%73, %47) : (i64, i64) -> i64
      %75 = "arith.addi"(%74, %65) : (i64, i64) -> i64
      %76 = "arith.shrsi"(%75, %66) : (i64, i64) -> i64
      %77 = "arith.trunci"(%76) : (i64) -> i32
      %78 = "arith.addi"(%77, %67) : (i32, i32) -> i32
      %79 = "arith.maxsi"(%78, %29) : (i32, i32) -> i32
      %80 = "arith.minsi"(%79, %68) : (i32, i32) -> i32
      %81 = "arith.trunci"(%80) : (i32) -> i8
      "linalg.yield"(%81) : (i8) -> ()
    }) : (tensor<1x3x3x2xi8>, tensor<1x3x3x2xi8>) -> tensor<1x3x3x2xi8> loc(#loc6)
    %82 = "tensor.empty"() : () -> tensor<1x2x3x3xi8> loc(#loc6)
    %83 = "linalg.transpose"(%69, %82) <{permutation = array<i64: 0, 3, 1, 2>}> ({
    ^bb0(%84: i8, %85: i8):
      "linalg.yield"(%84) : (i8) -> ()
    }) : (tensor<1x3x3x2xi8>, tensor<1x2x3x3xi8>) -> tensor<1x2x3x3xi8> loc(#loc6)
    "func.return"(%83) : (tensor<1x2x3x3xi8>) -> ()
  }) {tf.entry_function = {inputs = "x", outputs = "y"}} : () -> ()
}) {tosaport.version = 1 : i64, tosaport.stage = "linalg"} : () -> ()
#loc0 = loc(fused<"{\"tosaport\":{\"types\":[\"tensor<1x2x3x3xf32>\"],\"results\":[{\"origins\":[{\"name\":\"x\",\"shape\":[1,2,3,3],\"dtype\":\"float32\"}]}]}}">[unknown])
#loc1 = loc(fused<"{\"tosaport\":{\"node_type\":\"QuantizeLinear\"}}">["xq"])
#loc2 = loc(fused<"{\"tosaport\":{\"node_type\":\"QuantizeLinear\",\"types\":[\"tensor<1x2x3x3xi8>\"],\"results\":[{\"origins\":[{\"name\":\"xq\",\"shape\":[1,2,3,3],\"dtype\":\"uint8\",\"quantization\":{\"scale\":[0.03125],\"zero_point\":[120],\"axis\":null},\"offset\":128}],\"quantization\":{\"scale\":[0.03125],\"zero_point\":[-8],\"axis\":null}}]}}">["xq"])
#loc3 = loc(fused<"{\"tosaport\":{\"node_type\":\"Conv\"}}">["c"])
#loc4 = loc(fused<"{\"tosaport\":{\"node_type\":\"Conv\",\"types\":[\"tensor<1x3x3x2xi8>\"],\"results\":[{\"quantization\":{\"scale\":[0.03125],\"zero_point\":[-8],\"axis\":null}}]}}">["c"])
#loc5 = loc(fused<"{\"tosaport\":{\"node_type\":\"Conv\",\"types\":[\"tensor<1x3x3x2xi8>\"],\"results\":[{\"origins\":[{\"name\":\"y\",\"shape\":[1,2,3,3],\"dtype\":\"uint8\",\"quantization\":{\"scale\":[0.25],\"zero_point\":[120],\"axis\":null},\"steps\":[[[1,3,3,2],[0,3,1,2]]],\"offset\":128}],\"quantization\":{\"scale\":[0.25],\"zero_point\":[-8],\"axis\":null}}]}}">["c"])
#loc6 = loc(fused<"{\"tosaport\":{\"node_type\":\"output\"}}">["y"])
