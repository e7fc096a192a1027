"builtin.module"() ({
  "func.func"() <{sym_name = "main", function_type = (tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xi8>, arg_attrs = [{tosaport.name = "x", tosaport.dtype = "float32"}], res_attrs = [{tosaport.name = "y", tosaport.dtype = "uint8", tosaport.scale = array<f64: 0.25>, tosaport.zero_point = array<i64: 120>}]}> ({
  ^bb0(%0: tensor<1x2x3x3xf32> loc(#loc0)):
    %1 = "tosa.const"() <{values = dense<32.0> : tensor<1x1x1x1xf32>}> : () -> tensor<1x1x1x1xf32>
    %2 = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
    %3 = "tosa.mul"(%0, %1, %2) : (tensor<1x2x3x3xf32>, tensor<1x1x1x1xf32>, tensor<1xi8>) -> tensor<1x2x3x3xf32> loc(#loc1)
    %4 = "tosa.const"() <{values = dense<-120.0> : tensor<1x1x1x1xf32>}> : () -> tensor<1x1x1x1xf32>
    %5 = "tosa.maximum"(%3, %4) <{nan_mode = #tosa.nan_mode<IGNORE>}> : (tensor<1x2x3x3xf32>, tensor<1x1x1x1xf32>) -> tensor<1x2x3x3xf32> loc(#loc1)
    %6 = "tosa.const"() <{values = dense<135.0> : tensor<1x1x1x1xf32>}> : () -> tensor<1x1x1x1xf32>
    %7 = "tosa.minimum"(%5, %6) <{nan_mode = #tosa.nan_mode<PROPAGATE>}> : (tensor<1x2x3x3xf32>, tensor<1x1x1x1xf32>) -> tensor<1x2x3x3xf32> loc(#loc1)
    %8 = "tosa.cast"(%7) : (tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xi32> loc(#loc1)
    %9 = "tosa.const"() <{values = dense<-8> : tensor<1x1x1x1xi32>}> : () -> tensor<1x1x1x1xi32>
    %10 = "tosa.add"(%8, %9) : (tensor<1x2x3x3xi32>, tensor<1x1x1x1xi32>) -> tensor<1x2x3x3xi32> loc(#loc1)
    %11 = "tosa.cast"(%10) : (tensor<1x2x3x3xi32>) -> tensor<1x2x3x3xi8> loc(#loc2)
    %12 = "tosa.transpose"(%11) <{perms = array<i32: 0, 2, 3, 1>}> : (tensor<1x2x3x3xi8>) -> tensor<1x3x3x2xi8> loc(#loc3)
    %13 = "tosa.const"() <{values = dense<[[[[90, -31]]], [[[17, 64]]]]> : tensor<2x1x1x2xi8>}> : () -> tensor<2x1x1x2xi8>
    %14 = "tosa.const"() <{values = dense<0> : tensor<2xi32>}> : () -> tensor<2xi32>
    %15 = "tosa.const"() <{values = dense<-8> : tensor<1xi8>}> : () -> tensor<1xi8>
    %16 = "tosa.conv2d"(%12, %13, %14, %15, %2) <{pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>, acc_type = i32, local_bound = false}> : (tensor<1x3x3x2xi8>, tensor<2x1x1x2xi8>, tensor<2xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x3x3x2xi32> loc(#loc4)
    %17 = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
    %18 = "tosa.const"() <{values = dense<38> : tensor<1xi8>}> : () -> tensor<1xi8>
    %19 = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
    %20 = "tosa.rescale"(%16, %17, %18, %19, %15) <{scale32 = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, per_channel = false, input_unsigned = false, output_unsigned = false}> : (tensor<1x3x3x2xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x3x3x2xi8> loc(#loc5)
    %21 = "tosa.const"() <{values = dense<30> : tensor<1xi8>}> : () -> tensor<1xi8>
    %22 = "tosa.const"() <{values = dense<-128> : tensor<1xi8>}> : () -> tensor<1xi8>
    %23 = "tosa.rescale"(%20, %17, %21, %2, %22) <{scale32 = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, per_channel = false, input_unsigned = false, output_unsigned = true}> : (tensor<1x3x3x2xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x3x3x2xi8> loc(#loc6)
    %24 = "tosa.transpose"(%23) <{perms = array<i32: 0, 3, 1, 2>}> : (tensor<1x3x3x2xi8>) -> tensor<1x2x3x3xi8> loc(#loc6)
    "func.return"(%24) : (tensor<1x2x3x3xi8>) -> ()
  }) {tf.entry_function = {inputs = "x", outputs = "y"}} : () -> ()
}) {tosaport.version = 1 : i64, tosaport.stage = "tosa"} : () -> ()
#loc0 = loc(fused<"{\"tosaport\":{\"types\":[\"tensor<1x2x3x3xf32>\"],\"results\":[{\"origins\":[{\"name\":\"x\",\"shape\":[1,2,3,3],\"dtype\":\"float32\"}]}]}}">[unknown])
#loc1 = loc(fused<"{\"tosaport\":{\"node_type\":\"QuantizeLinear\"}}">["xq"])
#loc2 = loc(fused<"{\"tosaport\":{\"node_type\":\"QuantizeLinear\",\"types\":[\"tensor<1x2x3x3xi8>\"],\"results\":[{\"origins\":[{\"name\":\"xq\",\"shape\":[1,2,3,3],\"dtype\":\"uint8\",\"quantization\":{\"scale\":[0.03125],\"zero_point\":[120],\"axis\":null},\"offset\":128}],\"quantization\":{\"scale\":[0.03125],\"zero_point\":[-8],\"axis\":null}}]}}">["xq"])
#loc3 = loc(fused<"{\"tosaport\":{\"node_type\":\"Conv\",\"types\":[\"tensor<1x3x3x2xi8>\"],\"results\":[{\"quantization\":{\"scale\":[0.03125],\"zero_point\":[-8],\"axis\":null}}]}}">["c"])
#loc4 = loc(fused<"{\"tosaport\":{\"node_type\":\"Conv\"}}">["c"])
#loc5 = loc(fused<"{\"tosaport\":{\"node_type\":\"Conv\",\"types\":[\"tensor<1x3x3x2xi8>\"],\"results\":[{\"origins\":[{\"name\":\"y\",\"shape\":[1,2,3,3],\"dtype\":\"uint8\",\"quantization\":{\"scale\":[0.25],\"zero_point\":[120],\"axis\":null},\"steps\":[[[1,3,3,2],[0,3,1,2]]],\"offset\":128}],\"quantization\":{\"scale\":[0.25],\"zero_point\":[-8],\"axis\":null}}]}}">["c"])
#loc6 = loc(fused<"{\"tosaport\":{\"node_type\":\"output\"}}">["y"])
