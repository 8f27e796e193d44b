// The sum of all outputs of two layers, with tanh between them.
!x = tensor<8x16xf32>
!h = tensor<8x32xf32>

func.func @main(%x: !x {fp8.input = "x"},
                %up: tensor<32x16xf32> {fp8.param = "up"},
                %down: tensor<16x32xf32> {fp8.param = "down", fp8.group = 1})
    -> (tensor<f32> {fp8.output = "loss"}) {
  %h = fp8.linear "up" forward %x, %up : (!x, tensor<32x16xf32>) -> !h
  %empty = tensor.empty() : !h
  %a = linalg.tanh ins(%h : !h) outs(%empty : !h) -> !h
  %y = fp8.linear "down" forward %a, %down : (!h, tensor<16x32xf32>) -> !x
  %zero = arith.constant dense<0.0> : tensor<f32>
  %loss = linalg.reduce { arith.addf } ins(%y : !x) outs(%zero : tensor<f32>) dimensions = [0, 1]
  return %loss : tensor<f32>
}
