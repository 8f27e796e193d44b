//===- LayerOps.td - Linear layers, plain and quantized ----*- tablegen -*-===//

#ifndef FP8_DIALECT_LAYEROPS_TD
#define FP8_DIALECT_LAYEROPS_TD

include "fp8/Dialect/Base.td"

def Fp8_LinearOp
    : Fp8_Op<"linear", [Pure, Fp8_Shardable, Fp8_ProductOpInterface]> {
  let summary = "One product of a linear layer";
  let description = [{
    With x of shape [..., K], W of [N, K] and the output's gradient g of
    [..., N]:

    | `product` | `lhs` | `rhs` | Result |
    |---|---|---|---|
    | `forward` | x | W | x·Wᵀ + bias, [..., N] |
    | `input_grad` | g | W | g·W, [..., K] |
    | `weight_grad` | g | x | gᵀ·x, [N, K] |

    Sums accumulate in f32, and round once, after the bias.

    ```mlir
    %y = fp8.linear "w1" forward %x, %w bias %b
        : (tensor<4x8x32xf32>, tensor<64x32xf32>, tensor<64xf32>) -> tensor<4x8x64xf32>
    ```

    Constraints:
    - (C1) Operands and result have the shapes above.
    - (C2) Only `forward` takes a bias, of shape [N] and the result's element type.
  }];
  let arguments = (ins StrAttr:$layer, Fp8_Product:$product, Fp8_Wide:$lhs,
                       Fp8_Wide:$rhs, Optional<Fp8_Wide>:$bias);
  let results = (outs Fp8_Wide:$result);
  let assemblyFormat = [{
    $layer $product $lhs `,` $rhs (`bias` $bias^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def Fp8_ScaledMatmulOp : Fp8_Op<"scaled_matmul", [
    Pure, AttrSizedOperandSegments, Fp8_Shardable, Fp8_ProductOpInterface]> {
  let summary = "A product of quantized operands";
  let description = [{
    What `fp8.linear` gives for the dequantized operands. An operand without
    scales stands for itself, so this op also serves unquantized layers.

    ```mlir
    %y = fp8.scaled_matmul "w1" forward %xq scale %dx block [-1, -1], %wq scale %dw block [1, -1]
        : (tensor<8x32xf8E4M3FN>, tensor<1x1xf32>, tensor<64x32xf8E4M3FN>, tensor<64x1xf32>)
        -> tensor<8x64xbf16>
    ```

    `granule` asks a plan to deal the result's features out in multiples of it, as
    the layer's other products need. Legalization adds the rest: `in` names one of
    the schema's layouts, whose shape the scales then have, and `pow2_scales` says
    that all are powers of two.

    Constraints:
    - (C1), (C2) As for `fp8.linear`.
    - (C3) Scales, formats and zero points are as for `fp8.cast`.
  }];
  let arguments = (ins StrAttr:$layer, Fp8_Product:$product,
                       Fp8_Factor:$lhs, Optional<Fp8_StoredScales>:$lhs_scales,
                       OptionalAttr<DenseI64ArrayAttr>:$lhs_block,
                       OptionalAttr<Fp8_ScaleLayout>:$lhs_layout,
                       Fp8_Stored:$rhs, Optional<Fp8_StoredScales>:$rhs_scales,
                       OptionalAttr<DenseI64ArrayAttr>:$rhs_block,
                       OptionalAttr<Fp8_ScaleLayout>:$rhs_layout,
                       Optional<Fp8_ZeroPoints>:$zero_points,
                       OptionalAttr<Fp8_IntegerFormat>:$format,
                       Optional<Fp8_Wide>:$bias,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$granule,
                       UnitAttr:$pow2_scales);
  let results = (outs Fp8_Wide:$result);
  let builders = [
    OpBuilder<(ins "Type":$type, "StringRef":$layer, "Product":$product,
                   "const Scaled &":$lhs, "const Scaled &":$rhs,
                   "Value":$bias), [{
      build($_builder, $_state, type, layer, product, lhs.data, lhs.scales,
            lhs.block, lhs.layout, rhs.data, rhs.scales, rhs.block, rhs.layout,
            rhs.zeroPoints, rhs.format, bias, /*granule=*/nullptr);
    }]>
  ];
  let assemblyFormat = [{
    $layer $product
    $lhs (`scale` $lhs_scales^ `block` $lhs_block (`in` $lhs_layout^)?)? `,`
    $rhs (`scale` $rhs_scales^ (`zero` $zero_points^)? `block` $rhs_block
          (`in` $rhs_layout^)?)?
    (`as` $format^)? (`bias` $bias^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    Scaled getScaledLhs() {
      return {getLhs(), getLhsScales(), getLhsBlockAttr(), {}, {},
              getLhsLayoutAttr()};
    }
    Scaled getScaledRhs() {
      return {getRhs(), getRhsScales(), getRhsBlockAttr(), getZeroPoints(),
              getFormatAttr(), getRhsLayoutAttr()};
    }
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

#endif // FP8_DIALECT_LAYEROPS_TD
