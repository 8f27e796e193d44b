//===- QuantizationOps.td - To codes and back --------------*- tablegen -*-===//

#ifndef FP8_DIALECT_QUANTIZATIONOPS_TD
#define FP8_DIALECT_QUANTIZATIONOPS_TD

include "fp8/Dialect/Base.td"

def Fp8_AmaxOp : Fp8_Op<"amax", [Pure, Fp8_Shardable]> {
  let summary = "The largest magnitude in each block";
  let description = [{
    NaN if the block holds one, and 0 if it is empty. `positive` or `negative`
    counts only the elements on that side of zero.

    ```mlir
    %amax = fp8.amax %x block [1, -1] : tensor<16x48xbf16> -> tensor<16x1xf32>
    ```

    Constraints:
    - (C1) The block has an extent, positive or -1, for each dimension.
    - (C2) The result has one element for each block.
  }];
  let arguments = (ins Fp8_Wide:$input, DenseI64ArrayAttr:$block,
                       OptionalAttr<Fp8_Side>:$side);
  let results = (outs Fp8_Scales:$result);
  let builders = [
    OpBuilder<(ins "Value":$input, "ArrayRef<int64_t>":$block,
                   CArg<"std::optional<Side>", "{}">:$side)>
  ];
  let assemblyFormat = [{
    ($side^)? $input `block` $block attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Fp8_ScaleOp : Fp8_Op<"scale", [
    Pure, Fp8_Shardable, InferTypeOpAdaptor]> {
  let summary = "The scales that fit an amax to a format";
  let description = [{
    `quantize` is the format's largest value divided by max(`amax`, `floor`),
    correctly rounded; `pow2` then rounds it down to a power of two.
    `dequantize` is its reciprocal. NaN propagates.

    The MX rules give `dequantize` as f8E8M0FNU, at least 2⁻¹²⁷, and have no
    `floor`. `e8m0` rounds amax × (1 / largest value) up to a power of two.
    `e8m0_floor` gives amax the largest value's exponent, so it may saturate. Under
    both, an infinite amax gives NaN.

    ```mlir
    %s, %d = fp8.scale pow2 %amax for f8E4M3FN : tensor<16x1xf32>
    ```

    Constraints:
    - (C1) `floor` is large enough for `quantize` to be finite.
  }];
  let arguments = (ins Fp8_ScaleRule:$rule, Fp8_Scales:$amax,
                       TypeAttrOf<Fp8_Format>:$format,
                       DefaultValuedAttr<F32Attr, "1e-12f">:$floor);
  let results = (outs Fp8_Scales:$quantize, Fp8_StoredScales:$dequantize);
  let assemblyFormat = "$rule $amax `for` $format attr-dict `:` type($amax)";
  let hasVerifier = 1;
}

def Fp8_AffineScaleOp : Fp8_Op<"affine_scale", [
    Pure, Fp8_Shardable, InferTypeOpAdaptor,
    OptionalTypesMatchWith<"both sides have one type", "high", "low", "$_self">]> {
  let summary = "The scales and zero points that fit a range to integers";
  let description = [{
    Given the amax of each side of zero, `dequantize` is their sum divided by the
    number of steps between the format's codes, and the zero point is the least
    code plus `low` / `dequantize`, rounded to nearest even.

    Given one amax, the range is symmetric: `dequantize` is the amax divided by half
    those steps, and the zero point is 0, or the middle of an unsigned format.

    `dequantize` is at least `eps`, and `quantize` is its reciprocal. NaN propagates.

    ```mlir
    %s, %d, %z = fp8.affine_scale %high, %low for ui4 : tensor<16x2xf32>
    ```

    Constraints:
    - (C1) `eps` is finite, and no less than f32's smallest normal.
  }];
  let arguments = (ins Fp8_Scales:$high, Optional<Fp8_Scales>:$low,
                       Fp8_IntegerFormat:$format,
                       DefaultValuedAttr<F32Attr, "0x1p-126f">:$eps);
  let results = (outs Fp8_Scales:$quantize, Fp8_Scales:$dequantize,
                      Fp8_ZeroPoints:$zero_points);
  let assemblyFormat =
      "$high (`,` $low^)? `for` $format attr-dict `:` type($high)";
  let hasVerifier = 1;
}

class Fp8_ScalingOp<string mnemonic, Type input, Type scales, Type result>
    : Fp8_Op<mnemonic, [Pure, AttrSizedOperandSegments, Fp8_Shardable,
                        AllShapesMatch<["input", "result"]>]> {
  let arguments = (ins input:$input, Optional<scales>:$scales,
                       OptionalAttr<DenseI64ArrayAttr>:$block,
                       Optional<Fp8_ZeroPoints>:$zero_points,
                       OptionalAttr<Fp8_IntegerFormat>:$format);
  let results = (outs result:$result);
  let builders = [
    OpBuilder<(ins "Type":$elementType, "const Scaled &":$source), [{
      build($_builder, $_state, getTensorType(source.data).clone(elementType),
            source.data, source.scales, source.block, source.zeroPoints,
            source.format);
    }]>
  ];
  let assemblyFormat = [{
    $input (`scale` $scales^ (`zero` $zero_points^)? `block` $block)?
    (`as` $format^)? attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    Scaled getScaled() {
      return {getInput(), getScales(), getBlockAttr(), getZeroPoints(),
              getFormatAttr()};
    }
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def Fp8_CastOp : Fp8_ScalingOp<"cast", Fp8_Wide, Fp8_Scales, Fp8_Codes> {
  let summary = "Scales, saturates and rounds to float8 or integers";
  let description = [{
    Multiplies each element by its block's scale in f32, rounds it to nearest even,
    adds any zero point, and clamps it to the format's range. Infinity saturates.
    NaN stays NaN, or becomes the least integer. Without scales, nothing is
    multiplied.

    ```mlir
    %q = fp8.cast %x scale %s block [1, -1]
        : (tensor<16x48xbf16>, tensor<16x1xf32>) -> tensor<16x48xf8E4M3FN>
    %i = fp8.cast %x scale %t zero %z block [1, 32] as ui4
        : (tensor<16x48xbf16>, tensor<16x2xf32>, tensor<16x2xi8>) -> tensor<16x48xi8>
    ```

    Constraints:
    - (C1) Scales come with a block, and have one element for each block.
    - (C2) Codes have a format if, and only if, they are integers.
    - (C3) Only integers have zero points: one for each scale.
  }];
}

def Fp8_DequantizeOp
    : Fp8_ScalingOp<"dequantize", Fp8_Stored, Fp8_StoredScales, Fp8_Wide> {
  let summary = "Widens codes and applies their scales";
  let description = [{
    Subtracts any zero point from each element, multiplies it by its block's scale
    in f32, and rounds once.

    ```mlir
    %x = fp8.dequantize %q scale %d block [1, -1]
        : (tensor<16x48xf8E4M3FN>, tensor<16x1xf32>) -> tensor<16x48xbf16>
    ```

    Constraints:
    - (C1), (C2), (C3) As for `fp8.cast`.
  }];
  let hasFolder = 1;
}

#endif // FP8_DIALECT_QUANTIZATIONOPS_TD
