//===- DistributionOps.td - Meshes and collectives ---------*- tablegen -*-===//

#ifndef FP8_DIALECT_DISTRIBUTIONOPS_TD
#define FP8_DIALECT_DISTRIBUTIONOPS_TD

include "fp8/Dialect/Base.td"

def Fp8_MeshOp : Fp8_Op<"mesh", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "The ranks that a module runs on";
  let description = [{
    Ranks count through the axes in row-major order, so the last is fastest.

    ```mlir
    fp8.mesh ["dp", "tp"] = [2, 4]
    ```

    Constraints:
    - (C1) Axes have distinct names, and a positive size each.
    - (C2) There are at most 65,536 ranks.
    - (C3) A module has one mesh.
  }];
  let arguments = (ins StrArrayAttr:$axes, DenseI64ArrayAttr:$sizes);
  let assemblyFormat = "$axes `=` $sizes attr-dict";
  let hasVerifier = 1;
}

def Fp8_ReshardOp
    : Fp8_Op<"reshard", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor, spread another way";
  let description = [{
    Belongs to functions on whole tensors. Partitioning turns it into
    collectives.

    ```mlir
    %rows = fp8.reshard %x to <[ {tp}, {} ]> : tensor<256x32xf32>
    ```

    Constraints:
    - (C1) The sharding fits the tensor and the mesh.
    - (C2) It has no partial axes.
  }];
  let arguments = (ins Fp8_Tensor:$input, Fp8_ShardingAttr:$sharding);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = "$input `to` $sharding attr-dict `:` type($input)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Fp8_HandoffOp : Fp8_Op<"handoff", [
    Pure, Fp8_Shardable, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor, on another pipeline stage";
  let description = [{
    What derives from its result runs on stage `to`. Its gradient is a handoff
    the other way. Splitting the stages turns it into `fp8.send` and `fp8.recv`.

    ```mlir
    %hidden = fp8.handoff %x from 0 to 1 : tensor<8x32xf32>
    ```

    Constraints:
    - (C1) The stages differ, and are below the module's `fp8.stage_count`.
  }];
  let arguments = (ins Fp8_Tensor:$input, I64Attr:$from, I64Attr:$to);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat =
      "$input `from` $from `to` $to attr-dict `:` type($input)";
  let hasVerifier = 1;
}

//===--- Ops on one rank's shards -----------------------------------------===//

def Fp8_AxisIndexOp : Fp8_Op<"axis_index", [Pure]> {
  let summary = "This rank's position along an axis";
  let description = [{
    ```mlir
    %position = fp8.axis_index "tp" : tensor<i64>
    ```

    Constraints:
    - (C1) The axis is in the mesh.
  }];
  let arguments = (ins StrAttr:$axis);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "$axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Fp8_AllSliceOp : Fp8_Op<"all_slice", [
    Pure, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Keeps this rank's chunk; the inverse of `fp8.all_gather`";
  let description = [{
    ```mlir
    %mine = fp8.all_slice %x over "tp" dim 0 chunk 128 : tensor<256x32xf32> -> tensor<128x32xf32>
    ```

    Constraints:
    - (C1) The axis is in the mesh.
    - (C2) On each rank of the function, the result is its chunk of the input.
  }];
  let arguments = (ins Fp8_Tensor:$input, StrAttr:$axis, I64Attr:$dim,
                       I64Attr:$chunk);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = [{
    $input `over` $axis `dim` $dim `chunk` $chunk attr-dict
    `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizer = 1;
}

def Fp8_Wire : Fp8_Enum<"Wire", "the format in which a collective's floats travel", [
  I32EnumAttrCase<"None", 0, "none">,
  I32EnumAttrCase<"F16", 1, "f16">,
  I32EnumAttrCase<"BF16", 2, "bf16">,
  I32EnumAttrCase<"E4M3", 3, "e4m3">,
  I32EnumAttrCase<"E5M2", 4, "e5m2">
]>;

defvar Fp8_OptionalWire = DefaultValuedAttr<Fp8_Wire, "::mlir::fp8::Wire::None">;

// Collectives have an effect, so that nothing drops, merges or reorders them
// on one class of ranks and leaves the others waiting.
class Fp8_CollectiveOp<string mnemonic, list<Trait> traits = []>
    : Fp8_Op<mnemonic, !listconcat(traits, [
        MemoryEffects<[MemWrite]>, Fp8_CollectiveOpInterface])> {
  let hasVerifier = 1;
}

def Fp8_AllReduceOp : Fp8_CollectiveOp<"all_reduce", [
    RangedTypesMatchWith<"results have the inputs' types", "inputs", "results",
                         "$_self">]> {
  let summary = "Combines tensors over an axis, in one exchange";
  let description = [{
    `max` keeps NaN.

    With a `wire`, here and on other collectives, floats travel as f16, bf16,
    e4m3 or e5m2, and every rank gets the rounded values, the sender too. Float8
    comes with a scale for each message. Sums are taken in f32, in rank order.

    ```mlir
    %a, %b = fp8.all_reduce max %x, %y over "tp" : tensor<1x1xf32>, tensor<8x1xf32>
    %c = fp8.all_reduce sum %z over "tp" wire bf16 : tensor<64x32xf32>
    ```

    Constraints:
    - (C1) The axis is in the mesh.
    - (C2) There is an input, and all share one element type: a float of 16 bits
      or more, i32 or i64.
    - (C3) A wire is narrower than the element type, which is a float, or is that
      type. A `max` has no wire.
  }];
  let arguments = (ins Fp8_Combiner:$combiner, Variadic<Fp8_Tensor>:$inputs,
                       StrAttr:$axis, Fp8_OptionalWire:$wire);
  let results = (outs Variadic<Fp8_Tensor>:$results);
  let assemblyFormat = [{
    $combiner $inputs `over` $axis (`wire` $wire^)? attr-dict `:` type($inputs)
  }];
}

def Fp8_AllGatherOp : Fp8_CollectiveOp<"all_gather", [
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Joins the chunks that the ranks along an axis hold";
  let description = [{
    ```mlir
    %x = fp8.all_gather %mine over "tp" dim 0 chunk 128 : tensor<128x32xf32> -> tensor<256x32xf32>
    ```

    Constraints:
    - (C1) The axis is in the mesh.
    - (C2) On each rank of the function, the input is its chunk of the result.
    - (C3) A wire is one that `fp8.all_reduce` takes.
  }];
  let arguments = (ins Fp8_Tensor:$input, StrAttr:$axis, I64Attr:$dim,
                       I64Attr:$chunk, Fp8_OptionalWire:$wire);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = [{
    $input `over` $axis `dim` $dim `chunk` $chunk (`wire` $wire^)? attr-dict
    `:` type($input) `->` type($result)
  }];
}

def Fp8_ReduceScatterOp : Fp8_CollectiveOp<"reduce_scatter", [
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "`fp8.all_reduce`, then `fp8.all_slice`";
  let description = [{
    ```mlir
    %mine = fp8.reduce_scatter sum %x over "tp" dim 0 chunk 128
        : tensor<256x32xf32> -> tensor<128x32xf32>
    ```

    Constraints:
    - (C1), (C2) As for `fp8.all_slice`.
    - (C3) The element type and the wire are ones that `fp8.all_reduce` takes.
  }];
  let arguments = (ins Fp8_Combiner:$combiner, Fp8_Tensor:$input, StrAttr:$axis,
                       I64Attr:$dim, I64Attr:$chunk, Fp8_OptionalWire:$wire);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = [{
    $combiner $input `over` $axis `dim` $dim `chunk` $chunk (`wire` $wire^)?
    attr-dict `:` type($input) `->` type($result)
  }];
}

def Fp8_AllToAllOp : Fp8_CollectiveOp<"all_to_all", [
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Moves an axis from one dimension to another";
  let description = [{
    What `fp8.all_gather` on one dimension and `fp8.all_slice` on another give.

    ```mlir
    %columns = fp8.all_to_all %rows over "tp" gather 0 chunk 4 slice 1 chunk 3
        : tensor<4x6xf32> -> tensor<8x3xf32>
    ```

    Constraints:
    - (C1) The axis is in the mesh.
    - (C2) The shapes are those of the two ops that it stands for.
    - (C3) The dimensions differ, unless both are 0 and the chunk is 1: then
      rank i's row j becomes rank j's row i.
    - (C4) A wire is one that `fp8.all_reduce` takes.
  }];
  let arguments = (ins Fp8_Tensor:$input, StrAttr:$axis,
                       I64Attr:$gather_dim, I64Attr:$gather_chunk,
                       I64Attr:$slice_dim, I64Attr:$slice_chunk,
                       Fp8_OptionalWire:$wire);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = [{
    $input `over` $axis `gather` $gather_dim `chunk` $gather_chunk
    `slice` $slice_dim `chunk` $slice_chunk (`wire` $wire^)? attr-dict
    `:` type($input) `->` type($result)
  }];
}

def Fp8_BroadcastOp : Fp8_CollectiveOp<"broadcast", [
    AllTypesMatch<["input", "result"]>]> {
  let summary = "Gives every rank along an axis the tensor of one";
  let description = [{
    ```mlir
    %first = fp8.broadcast %x over "dp" from 0 : tensor<8xf32>
    ```

    Constraints:
    - (C1) The axis is in the mesh, and `peer` is a position along it.
    - (C2) A wire is one that `fp8.all_reduce` takes.
  }];
  let arguments = (ins Fp8_Tensor:$input, StrAttr:$axis, I64Attr:$peer,
                       Fp8_OptionalWire:$wire);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = [{
    $input `over` $axis `from` $peer (`wire` $wire^)? attr-dict `:` type($input)
  }];
}

def Fp8_SendOp : Fp8_CollectiveOp<"send"> {
  let summary = "Sends a tensor to one rank along an axis";
  let description = [{
    May block until the peer reaches its `fp8.recv`.

    ```mlir
    fp8.send %x over "pp" to 1 : tensor<8xf32>
    ```

    Constraints:
    - (C1) The axis is in the mesh, and `peer` is a position along it.
    - (C2) No rank of the function is at that position.
  }];
  let arguments = (ins Fp8_Tensor:$input, StrAttr:$axis, I64Attr:$peer);
  let assemblyFormat =
      "$input `over` $axis `to` $peer attr-dict `:` type($input)";
}

def Fp8_RecvOp : Fp8_CollectiveOp<"recv"> {
  let summary = "Receives what one rank along an axis sends";
  let description = [{
    ```mlir
    %x = fp8.recv over "pp" from 0 : tensor<8xf32>
    ```

    Constraints:
    - (C1), (C2) As for `fp8.send`.
  }];
  let arguments = (ins StrAttr:$axis, I64Attr:$peer);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = "`over` $axis `from` $peer attr-dict `:` type($result)";
}

#endif // FP8_DIALECT_DISTRIBUTIONOPS_TD
