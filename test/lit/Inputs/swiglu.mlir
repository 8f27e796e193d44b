// out_proj(silu(w1(x)) * w2(x)), on 4 sequences of 16 tokens.

!x = tensor<4x16x32xbf16>
!h = tensor<4x16x96xbf16>
!up = tensor<96x32xbf16>
!down = tensor<32x96xbf16>
#tokens = affine_map<(b, s, n, k) -> (b, s, k)>
#weight = affine_map<(b, s, n, k) -> (n, k)>
#result = affine_map<(b, s, n, k) -> (b, s, n)>

func.func private @silu(%x: !h) -> !h {
  %one = arith.constant dense<1.0> : !h
  %negated = arith.negf %x : !h
  %exp = math.exp %negated : !h
  %sum = arith.addf %exp, %one : !h
  %y = arith.divf %x, %sum : !h
  return %y : !h
}

func.func @main(%x: !x {fp8.input = "x"}, %w1: !up {fp8.param = "w1.weight"}, %w2: !up {fp8.param = "w2.weight"},
                %w3: !down {fp8.param = "out_proj.weight"}) -> (!x {fp8.output = "y"}) {
  %zero_h = arith.constant dense<0.0> : !h
  %zero_y = arith.constant dense<0.0> : !x
  %a = linalg.contract indexing_maps = [#tokens, #weight, #result] ins(%x, %w1 : !x, !up) outs(%zero_h : !h) -> !h
  %b = linalg.contract indexing_maps = [#tokens, #weight, #result] ins(%x, %w2 : !x, !up) outs(%zero_h : !h) -> !h
  %gate = call @silu(%a) : (!h) -> !h
  %h = arith.mulf %gate, %b : !h
  %y = linalg.contract indexing_maps = [#tokens, #weight, #result] ins(%h, %w3 : !h, !down) outs(%zero_y : !x) -> !x
  return %y : !x
}
