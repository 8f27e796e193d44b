//===- Passes.td - All passes, in the order that they run --*- tablegen -*-===//

#ifndef FP8_PASSES_TD
#define FP8_PASSES_TD

include "mlir/Pass/PassBase.td"

class Fp8_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::fp8::Fp8Dialect"];
}

class Fp8_KernelPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::fp8::Fp8Dialect",
    "::mlir::gpu::GPUDialect", "::mlir::memref::MemRefDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

//===--- Raise ------------------------------------------------------------===//

def Normalize : Fp8_Pass<"fp8-normalize"> {
  let summary = "Reduces the ways of writing one computation";
  let description = [{
    Turns `arith` and `math` on tensors, splats and `linalg.softmax` into
    structured ops, and static `tensor.reshape` into collapse and expand. Merges
    transposes, and moves scalar arithmetic into the bodies that use it.
  }];
}

def CheckInput : Fp8_Pass<"fp8-check-input"> {
  let summary = "Refuses what later stages cannot compile";
  let description = [{
    Names every unsupported op, type and dynamic shape, and checks the roles,
    names and shardings of arguments and results. Gives unmarked ones their
    default names, and marks functions that hold collectives as local.
  }];
}

def RaiseLinears : Fp8_Pass<"fp8-raise-linears"> {
  let summary = "Turns matmuls against parameters into `fp8.linear`";
  let description = [{
    Takes any `linalg` contraction of which one side is a parameter, seen through
    transposes, reshapes, broadcasts and float conversions. Absorbs a bias, as
    the initial value or as a later addition, and a flattening of the input.
  }];
}

//===--- Pipeline stages --------------------------------------------------===//

def CutStages : Fp8_Pass<"fp8-cut-stages"> {
  let summary = "Cuts the forward pass into the stages of the `pp` axis";
  let description = [{
    Puts an `fp8.handoff` on each tensor that crosses a cut. By default, stages get
    about equally many multiplications, and cuts fall where few tensors cross. It
    runs before autodiff, which then gives the backward pass its handoffs.
  }];
  let options = [
    Option<"mesh", "mesh", "std::string", [{""}], "Axis sizes: `tp=2,pp=4`">,
    Option<"splitAt", "split-at", "std::string", [{""}],
           "The module with which each later stage starts: `layers.8,layers.16`">
  ];
}

def JoinStages : Fp8_Pass<"fp8-join-stages"> {
  let summary = "Adds handoffs where an op reads from several stages";
  let description = [{
    Training makes such ops: the sum of a tied weight's gradients, the norm of all
    gradients, and the updates that wait for it. Runs after `fp8-plan`.
  }];
}

def SplitStages : Fp8_Pass<"fp8-split-stages"> {
  let summary = "Gives each stage a function of its own";
  let description = [{
    Handoffs become sends and receives. A stage holds only the weights, state and
    inputs that it reads. State on several stages is updated on one, which sends
    it to the others. Runs after microbatches are unrolled.
  }];
}

//===--- Autodiff ---------------------------------------------------------===//

def MixPrecision : Fp8_Pass<"fp8-mix-precision"> {
  let summary = "Stores trained weights in f32, and computes with narrow copies";
  let description = [{
    A weight declared in 16 bits gets an f32 master. With `param-dtype`, every
    weight is rounded to that type before it is used, and linear layers run in it.
  }];
  let options = [
    Option<"paramDtype", "param-dtype", "std::string", [{""}],
           "f32, bf16 or f16; by default each weight's own">
  ];
}

def Differentiate : Fp8_Pass<"fp8-differentiate"> {
  let summary = "Appends the backward pass to `main`";
  let description = [{
    Each weight `w` that is not frozen and has a gradient becomes an input, and
    that gradient the output `w.grad`. What the backward pass needs of the forward
    pass comes through `fp8.barrier`.
  }];
  let options = [
    Option<"ofLoss", "of-loss", "bool", "true",
           "Differentiate result 0; if off, take each output's gradient as an input">,
    Option<"recompute", "recompute", "std::string", [{""}],
           "Blocks that keep only their inputs: `layers.*`">,
    Option<"reduceDtype", "reduce-dtype", "std::string", [{""}],
           "The type in which ranks add gradients; by default each one's own">
  ];
}

def AddOptimizer : Fp8_Pass<"fp8-add-optimizer"> {
  let summary = "Makes weights state, which their gradients update in place";
  let options = [
    Option<"optimizer", "optimizer", "std::string", [{"adamw"}],
           "sgd, momentum, adam or adamw; none takes no step">,
    Option<"clipGradNorm", "clip-grad-norm", "double", "0",
           "Scale gradients down to this global norm; 0 is no limit">
  ];
}

//===--- Quantize ---------------------------------------------------------===//

def Quantize : Fp8_Pass<"fp8-quantize"> {
  let summary = "Turns each `fp8.linear` into casts and a scaled matmul";
  let description = [{
    Products that quantize one tensor in the same way share the cast. Where the
    backward pass only quantizes a tensor, it is given the codes instead. A weight
    that is an `fp8.dequantize` keeps its codes, whatever the recipe. Delayed scaling
    adds its histories as state.
  }];
  let options = [
    Option<"recipe", "recipe", "std::string", [{"tensorwise"}],
           "A recipe, then any overrides: `rowwise,*.mlp.*=tensorwise`">,
    Option<"skip", "skip", "std::string", [{""}],
           "Layers to leave unquantized: `lm_head,*.router`">,
    Option<"batchGroups", "batch-groups", "int64_t", "1",
           "How many parts of the batch scale their activations apart">,
    Option<"groupSize", "group-size", "int64_t", "0",
           "The input features that share a scale in asymmetric weights; by default 32">
  ];
}

//===--- Parallelize ------------------------------------------------------===//

def Plan : Fp8_Pass<"fp8-plan"> {
  let summary = "Declares the mesh, and shards weights and inputs";
  let description = [{
    `dp` splits dimension 0 of the inputs. `tp` splits a `colwise` layer's output
    features and a `rowwise` layer's input features. `auto` makes layers colwise
    where what follows can stay split until rowwise layers sum it up, and splits
    the tokens' embedding by rows. Microbatches are one more axis of the mesh.
  }];
  let options = [
    Option<"mesh", "mesh", "std::string", [{""}], "Axis sizes: `dp=2,tp=4`">,
    Option<"plan", "plan", "std::string", [{"auto"}],
           "`auto`, or styles by layer: `w?=colwise,out_proj=rowwise`">,
    Option<"sequenceParallel", "sequence-parallel", "bool", "false",
           "Split tokens over `tp` outside colwise/rowwise pairs">,
    Option<"microbatches", "microbatches", "int64_t", "1",
           "Cut the batch into this many parts, which run in turn">,
    Option<"perReplica", "per-replica", "bool", "false",
           "The inputs are one `dp` replica's, and are not split further">
  ];
}

def Propagate : Fp8_Pass<"fp8-propagate"> {
  let summary = "Gives every tensor a sharding";
  let description = [{
    Inserts `fp8.reshard` wherever an op needs an operand spread otherwise, so
    that each op can run on its shards alone.
  }];
}

def ShardWeights : Fp8_Pass<"fp8-shard-weights"> {
  let summary = "Stores the weights of a training program split over `dp`";
  let description = [{
    Each rank casts its shard. The codes are gathered a little ahead of their
    use, and again for the backward pass. Gradients and the optimizer's state
    follow their weight. Propagate before, and again afterwards.
  }];
  let options = [
    Option<"fsdp", "fsdp", "bool", "true", "Off: every replica keeps all weights">,
    Option<"perReplica", "per-replica", "bool", "false",
           "Take weights as a host's `dp` shards, and average the gradients">
  ];
}

def CastBeforeGather : Fp8_Pass<"fp8-cast-before-gather"> {
  let summary = "Quantizes a tensor before it travels";
  let description = [{
    Moves a reshard that gathers after the casts that alone read it. Propagate
    again afterwards.
  }];
}

def SplitBackward : Fp8_Pass<"fp8-split-backward"> {
  let summary = "Makes the backward pass an entry point of its own";
  let description = [{
    Applies to a function that returns gradients. What crosses a barrier becomes
    an output of `main` and an input of `backward`.
  }];
}

def Partition : Fp8_Pass<"fp8-partition"> {
  let summary = "Rewrites functions for one rank's shards";
  let description = [{
    Makes one local function for each class of ranks with equal shapes, and turns
    reshards into collectives.
  }];
}

def FormReduceScatters : Fp8_Pass<"fp8-form-reduce-scatters"> {
  let summary = "Turns all-reduce plus slice into reduce-scatter";
}

def UnrollMicrobatches : Fp8_Pass<"fp8-unroll-microbatches"> {
  let summary = "Runs the positions along the microbatch axis one after another";
  let description = [{
    A sum over that axis becomes an accumulation, and the axis leaves the mesh.
    Over pipeline stages, the order is one-forward-one-backward. Refuses a function
    in which one microbatch needs another's activations.
  }];
}

def ChooseWires : Fp8_Pass<"fp8-choose-wires"> {
  let summary = "Gives a wire to the collectives that would carry wider floats";
  let description = [{
    Leaves alone amaxes, scales, maxima, scalars such as a loss, what runs once at
    load, and collectives that have a wire. A sum of floats as narrow as the wire
    gets their own type as its wire, so that it is taken in f32.
  }];
  let options = [
    Option<"wire", "wire", "std::string", [{""}], "f16, bf16, e4m3 or e5m2">
  ];
}

def MergeCollectives : Fp8_Pass<"fp8-merge-collectives"> {
  let summary = "Merges small, independent all-reduces into one";
  let options = [
    Option<"maxBytes", "max-bytes", "int64_t", "65536",
           "The largest tensor that counts as small">
  ];
}

//===--- Fuse -------------------------------------------------------------===//

def KeepAttention : Fp8_Pass<"fp8-keep-attention"> {
  let summary = "Hands attention's result and log sums to its gradient";
  let description = [{
    cuDNN's gradient reads both, and without them first runs the forward pass again.
    The pass changes only what cuDNN takes. It adds to what the backward pass
    receives, so it runs straight after autodiff.
  }];
  let options = [
    Option<"target", "target", "std::string", [{"sm_90"}],
           "cpu, sm_89, sm_90 or sm_100">
  ];
}

def ExpandAttention : Fp8_Pass<"fp8-expand-attention"> {
  let summary = "Writes attention as two products and a softmax";
  let description = [{
    This plain form holds every score in memory. Given a target, the pass leaves what
    that target's runtime computes in memory linear in the sequence, and notes the
    reason for each op that it expands.
  }];
  let options = [
    Option<"target", "target", "std::string", "",
           "cpu, sm_89, sm_90 or sm_100; by default, all is expanded">,
    Option<"forward", "forward", "bool", "true", "Off: only the gradients">
  ];
}

def FormBatchMatmuls : Fp8_Pass<"fp8-form-batch-matmuls"> {
  let summary = "Gives contractions that are no layers to the target's library";
  let description = [{
    One with few rows, columns or terms is bound by memory. It stays a generated
    kernel, which needs no transposed copies.
  }];
}

def SinkTransposes : Fp8_Pass<"fp8-sink-transposes"> {
  let summary = "Quantizes a matrix before it is transposed";
  let description = [{
    A transposed weight gradient is computed with its operands swapped instead.
  }];
}

def JoinMatmuls : Fp8_Pass<"fp8-join-matmuls"> {
  let summary = "Runs frozen layers that share their input as one product";
  let description = [{
    Each layer keeps its own scales. On a GPU, layers with one scale for the whole
    weight stay apart, since cuBLASLt is fastest with those. So do the layers of a
    program that trains, or has several entry points.
  }];
  let options = [
    Option<"target", "target", "std::string", [{"cpu"}],
           "cpu, sm_89, sm_90 or sm_100">
  ];
}

def CutCollectives : Fp8_Pass<"fp8-cut-collectives"> {
  let summary = "Cuts a collective into pieces that overlap its product";
  let description = [{
    Takes the sum that follows a forward product, and the gather that precedes
    some. Only where all ranks have equal shapes, and not on a narrow wire.
  }];
  let options = [
    Option<"target", "target", "std::string", [{"cpu"}],
           "cpu, sm_89, sm_90 or sm_100">,
    Option<"pieces", "pieces", "int64_t", "0",
           "By default, as many as the cost model finds best">
  ];
}

def LegalizeMatmuls : Fp8_Pass<"fp8-legalize-matmuls"> {
  let summary = "Fits each matmul to what the target's library runs";
  let description = [{
    Leaves forward products of two matrices, with their scales as the library lays
    them out. Packs weights for the CPU. For cuBLASLt it pads, and moves the scales and
    biases that it lacks into a kernel.
  }];
  let options = [
    Option<"target", "target", "std::string", [{"cpu"}],
           "cpu, sm_89, sm_90 or sm_100">
  ];
}

def HoistFrozen : Fp8_Pass<"fp8-hoist-frozen"> {
  let summary = "Moves what depends only on weights into `prepare`";
}

def HoistTransposes : Fp8_Pass<"fp8-hoist-transposes"> {
  let summary = "Transposes codes where they are cast";
  let description = [{
    One kernel then writes both layouts, and the backward pass receives the one
    that it multiplies. So a `saved` tensor of codes may hold its transpose.
  }];
}

def CarryMaxima : Fp8_Pass<"fp8-carry-maxima"> {
  let summary = "Finds a weight's next amax while the optimizer updates it";
  let description = [{
    The amax passes from step to step as a prepared tensor. A function `refresh`
    finds it from the weight, for the first step and after any other change.
  }];
}

def LegalizeCollectives : Fp8_Pass<"fp8-legalize-collectives"> {
  let summary = "Makes collectives move equal, contiguous pieces";
  let description = [{
    Pads and transposes around them, and takes maxima of floats as integers.
  }];
}

def LowerWires : Fp8_Pass<"fp8-lower-wires"> {
  let summary = "Turns wires into casts, plain collectives and sums in f32";
  let description = [{
    Takes legalized collectives. A reduce-scatter becomes an all-to-all and a sum.
    A small all-reduce, or one of two ranks, becomes an all-gather and a sum; any
    other, a reduce-scatter and an all-gather.
  }];
}

def LowerToGeneric : Fp8_Pass<"fp8-lower-to-generic"> {
  let summary = "Turns all arithmetic but matmuls into `linalg.generic`";
  let description = [{
    Reshapes become `fp8.view`, and work on empty shards goes.
  }];
}

def SplitReductions : Fp8_Pass<"fp8-split-reductions"> {
  let summary = "Splits reductions with few results in two, to run in parallel";
}

def FormKernels : Fp8_KernelPass<"fp8-form-kernels"> {
  let summary = "Fuses generics into kernels of rows and lanes";
  let description = [{
    Equal kernels become one function.
  }];
  let options = [
    Option<"fuse", "fuse", "bool", "true", "Off: one kernel for each op">
  ];
}

//===--- Schedule ---------------------------------------------------------===//

def Overlap : Fp8_Pass<"fp8-overlap"> {
  let summary = "Reorders steps, so that collectives run behind compute";
  let description = [{
    Collectives keep their order. It changes nothing for the CPU, whose ranks move
    their own bytes.
  }];
  let options = [
    Option<"memory", "memory", "int64_t", "-1",
           "The bytes that steps may hold early; by default 5% of the rank's">
  ];
}

def PlaceResults : Fp8_Pass<"fp8-place-results"> {
  let summary = "Gives each result a step that can write it in place";
  let description = [{
    Inserts `fp8.copy` for results that no step makes, that repeat, or that would
    overwrite state which is still to be read; and for a tensor that a launch
    would overwrite while it is still needed, or that `fp8.join` cannot have to
    itself.
  }];
}

def InsertWaits : Fp8_Pass<"fp8-insert-waits"> {
  let summary = "Waits for each collective only when its result is needed";
}

def PlanMemory : Fp8_Pass<"fp8-plan-memory"> {
  let summary = "Places every intermediate tensor in one arena";
}

//===--- Generate code ----------------------------------------------------===//

def MapToCpu : Fp8_KernelPass<"fp8-map-to-cpu"> {
  let summary = "Maps kernels to tasks and vector lanes";
}

def MapToGpu : Fp8_KernelPass<"fp8-map-to-gpu"> {
  let summary = "Maps kernels to blocks and threads";
}

def ExpandNarrowFloats : Fp8_KernelPass<"fp8-expand-narrow-floats"> {
  let summary = "Rewrites arithmetic on floats under 32 bits for the target";
  let description = [{
    Computes in f32 and rounds each result. Float8 converts by the GPU's own
    instructions, or by integer arithmetic on the CPU.
  }];
}

#endif // FP8_PASSES_TD
