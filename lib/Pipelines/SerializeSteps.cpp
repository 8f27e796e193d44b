//===- SerializeSteps.cpp - A function's ops as the schema's steps --------===//

#include "Pipelines/Serialize.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {

fb::DType getDType(Type elementType) {
  using fb::DType;
  return TypeSwitch<Type, DType>(elementType)
      .Case([](Float64Type) { return DType::F64; })
      .Case([](Float32Type) { return DType::F32; })
      .Case([](Float16Type) { return DType::F16; })
      .Case([](BFloat16Type) { return DType::BF16; })
      .Case([](Float8E4M3FNType) { return DType::E4M3; })
      .Case([](Float8E5M2Type) { return DType::E5M2; })
      .Case([](Float8E4M3FNUZType) { return DType::E4M3FNUZ; })
      .Case([](Float8E5M2FNUZType) { return DType::E5M2FNUZ; })
      .Case([](Float8E8M0FNUType) { return DType::E8M0; })
      .Default([](Type type) {
        static constexpr DType kByLogBytes[] = {DType::I8, DType::I16,
                                                DType::I32, DType::I64};
        return type.isInteger(1)
                   ? DType::Bool
                   : kByLogBytes[llvm::Log2_64(getElementBytes(type))];
      });
}

namespace {

fb::DType getDTypeOf(Value tensor, IntegerFormatAttr format = {}) {
  using fb::DType;
  if (!format)
    return getDType(getElementTypeOrSelf(tensor));
  if (getBits(format.getValue()) == 8)
    return isSigned(format.getValue()) ? DType::I8 : DType::U8;
  return isSigned(format.getValue()) ? DType::I4 : DType::U4;
}

/// Whether fusion has left `op` in a form that the schema can state.
bool isLegal(Operation *op) {
  auto isStacked = [](auto collective) {
    return collective.getDim() == 0 && collective.getChunk() == 1;
  };
  auto isMatrix = [](const Scaled &operand) {
    return getShape(operand.data).size() == 2 &&
           getNumElements(operand.data) > 0;
  };
  return TypeSwitch<Operation *, bool>(op)
      .Case<AllGatherOp, ReduceScatterOp>(isStacked)
      .Case([](AllToAllOp op) { return op.getGatherDim() == op.getSliceDim(); })
      .Case([&](ScaledMatmulOp op) {
        return op.getProduct() == Product::Forward &&
               isMatrix(op.getScaledLhs()) && isMatrix(op.getScaledRhs());
      })
      .Case([](AttentionGradOp op) { return !op.getMaskGrad(); })
      .Case<ViewOp, JoinOp, AxisIndexOp, tensor::EmptyOp, arith::ConstantOp>(
          [](auto) { return true; })
      .Default(isStep);
}

class StepWriter {
public:
  StepWriter(fb::FunctionT &function,
             const llvm::StringMap<unsigned> &kernelIndices,
             function_ref<fb::Slice(Value)> locate)
      : function(function), kernelIndices(kernelIndices), locate(locate) {}

  void write(Operation *op) {
    label = describeOrigin(op);
    TypeSwitch<Operation *>(op)
        .Case<LaunchOp, ScaledMatmulOp, BatchMatmulOp, AttentionOp,
              AttentionGradOp, PackOp, CopyOp>([&](auto step) {
          unawaitedCompute = add(describe(step), fb::Stream::Compute);
        })
        .Case([&](CollectiveOpInterface collective) {
          // All earlier work, since any of it may still read this one's memory.
          if (std::optional<unsigned> step =
                  std::exchange(unawaitedCompute, {}))
            addWait(*step, fb::Stream::Communication);
          collectives.push_back(
              add(describe(collective), fb::Stream::Communication));
        })
        .Case([&](WaitOp wait) {
          addWait(collectives[wait.getCount() - 1], fb::Stream::Compute);
        });
  }

private:
  template <typename Action>
  unsigned add(Action action, fb::Stream stream) {
    auto step = std::make_unique<fb::StepT>();
    step->action.Set(std::move(action));
    step->stream = stream;
    step->label = label;
    function.steps.push_back(std::move(step));
    return function.steps.size() - 1;
  }

  void addWait(unsigned step, fb::Stream stream) {
    fb::WaitT wait;
    wait.step = step;
    add(wait, stream);
  }

  std::unique_ptr<fb::Slice> locateIfAny(Value tensor) const {
    return tensor ? std::make_unique<fb::Slice>(locate(tensor)) : nullptr;
  }

  template <typename Values>
  std::vector<fb::Slice> locateAll(Values &&tensors) const {
    std::vector<fb::Slice> slices;
    for (Value tensor : tensors)
      slices.push_back(locate(tensor));
    return slices;
  }

  fb::LaunchT describe(LaunchOp op) const {
    fb::LaunchT launch;
    launch.kernel = kernelIndices.lookup(op.getKernel().getLeafReference());
    launch.args =
        locateAll(llvm::concat<Value>(op.getInputs(), op.getResults()));
    for (Value result : op.getResults())
      launch.result_dtypes.push_back(getDTypeOf(result));
    return launch;
  }

  std::unique_ptr<fb::MatrixT> describe(const Scaled &operand) const {
    auto matrix = std::make_unique<fb::MatrixT>();
    matrix->dtype = getDTypeOf(operand.data, operand.format);
    matrix->data = locateIfAny(operand.data);
    matrix->packed = getTensorType(operand.data).getEncoding() != nullptr;
    matrix->scales = locateIfAny(operand.scales);
    if (operand.scales) {
      matrix->scale_dtype = getDTypeOf(operand.scales);
      matrix->block_rows = std::max<int64_t>(0, operand.block[0]);
      matrix->block_depth = std::max<int64_t>(0, operand.block[1]);
    }
    matrix->zero_points = locateIfAny(operand.zeroPoints);
    if (operand.layout)
      matrix->scale_layout =
          static_cast<fb::ScaleLayout>(operand.layout.getValue());
    return matrix;
  }

  fb::MatmulT describe(ScaledMatmulOp op) const {
    fb::MatmulT matmul;
    matmul.m = getShape(op)[0];
    matmul.n = getShape(op)[1];
    matmul.k = getShape(op.getLhs())[1];
    matmul.lhs = describe(op.getScaledLhs());
    matmul.rhs = describe(op.getScaledRhs());
    matmul.lhs->pow2_scales = matmul.rhs->pow2_scales = op.getPow2Scales();
    matmul.bias = locateIfAny(op.getBias());
    matmul.result = locateIfAny(op);
    matmul.result_dtype = getDTypeOf(op);
    return matmul;
  }

  fb::MatmulT describe(BatchMatmulOp op) const {
    fb::MatmulT matmul;
    matmul.batch = getShape(op)[0];
    matmul.m = getShape(op)[1];
    matmul.n = getShape(op)[2];
    matmul.k = getShape(op.getLhs())[2];
    matmul.lhs = describe(Scaled{op.getLhs()});
    matmul.rhs = describe(Scaled{op.getRhs()});
    matmul.result = locateIfAny(op);
    matmul.result_dtype = getDTypeOf(op);
    return matmul;
  }

  template <typename Op>
  fb::AttentionT describeOperands(Op op) const {
    fb::AttentionT attention;
    ArrayRef<int64_t> query = getShape(op.getQuery());
    ArrayRef<int64_t> value = getShape(op.getValue());
    attention.batch = query[AttentionOp::kBatch];
    attention.queries = query[AttentionOp::kTokens];
    attention.heads = query[AttentionOp::kHeads];
    attention.depth = query[AttentionOp::kDepth];
    attention.keys = value[AttentionOp::kTokens];
    attention.key_heads = value[AttentionOp::kHeads];
    attention.value_depth = value[AttentionOp::kDepth];
    attention.dtype = getDTypeOf(op.getQuery());
    attention.query = locateIfAny(op.getQuery());
    attention.key = locateIfAny(op.getKey());
    attention.value = locateIfAny(op.getValue());
    attention.scale = op.getScale().convertToFloat();
    attention.causal = op.getCausal();
    attention.window = op.getWindow().value_or(0);
    attention.position = locateIfAny(op.getPosition());
    if (Value mask = op.getMask()) {
      attention.mask = locateIfAny(mask);
      attention.mask_dtype = getDTypeOf(mask);
      llvm::append_range(attention.mask_shape, getShape(mask));
    }
    return attention;
  }

  fb::AttentionT describe(AttentionOp op) const {
    fb::AttentionT attention = describeOperands(op);
    attention.result = locateIfAny(op.getResult());
    attention.log_sums = locateIfAny(op.getLogSums());
    return attention;
  }

  fb::AttentionGradientT describe(AttentionGradOp op) const {
    fb::AttentionGradientT step;
    step.attention = std::make_unique<fb::AttentionT>(describeOperands(op));
    if (!op.getKept().empty()) {
      step.attention->result = locateIfAny(op.getKept().front());
      step.attention->log_sums = locateIfAny(op.getKept().back());
    }
    step.result_gradient = locateIfAny(op.getGradient());
    step.query_gradient = locateIfAny(op.getQueryGrad());
    step.key_gradient = locateIfAny(op.getKeyGrad());
    step.value_gradient = locateIfAny(op.getValueGrad());
    return step;
  }

  fb::PackMatrixT describe(PackOp op) const {
    fb::PackMatrixT pack;
    pack.dtype = getDTypeOf(op, op.getFormatAttr());
    pack.rows = getShape(op)[0];
    pack.depth = getShape(op)[1];
    pack.source = locateIfAny(op.getInput());
    pack.result = locateIfAny(op);
    return pack;
  }

  fb::CopyT describe(CopyOp op) const {
    fb::CopyT copy;
    copy.source = locateIfAny(op.getInput());
    copy.result = locateIfAny(op);
    return copy;
  }

  fb::CollectiveT describe(CollectiveOpInterface op) const {
    using Kind = fb::CollectiveKind;
    fb::CollectiveT collective;
    collective.kind =
        TypeSwitch<Operation *, Kind>(op)
            .Case([](AllReduceOp) { return Kind::AllReduce; })
            .Case([](AllGatherOp) { return Kind::AllGather; })
            .Case([](ReduceScatterOp) { return Kind::ReduceScatter; })
            .Case([](AllToAllOp) { return Kind::AllToAll; })
            .Case([](BroadcastOp) { return Kind::Broadcast; })
            .Case([](SendOp) { return Kind::Send; })
            .Default(Kind::Recv);
    collective.axis = *Mesh::of(op).find(op.getAxisAttr());
    collective.dtype =
        getDTypeOf(isa<RecvOp>(op) ? op->getResult(0) : op->getOperand(0));
    collective.sources = locateAll(op->getOperands());
    collective.results = locateAll(op->getResults());
    TypeSwitch<Operation *>(op)
        .Case<AllReduceOp, ReduceScatterOp>([&](auto reduce) {
          if (reduce.getCombiner() == Combiner::Max)
            collective.combiner = fb::Combiner::Max;
        })
        .Case<BroadcastOp, SendOp, RecvOp>(
            [&](auto transfer) { collective.peer = transfer.getPeer(); });
    return collective;
  }

  fb::FunctionT &function;
  const llvm::StringMap<unsigned> &kernelIndices;
  function_ref<fb::Slice(Value)> locate;
  std::string label;
  SmallVector<unsigned> collectives;
  std::optional<unsigned> unawaitedCompute;
};

} // namespace

FailureOr<std::unique_ptr<fb::FunctionT>>
describeFunction(func::FuncOp func,
                 const llvm::StringMap<unsigned> &kernelIndices,
                 function_ref<fb::Slice(Value)> locate) {
  auto function = std::make_unique<fb::FunctionT>();
  function->name = getEntryName(func);
  if (func->hasAttr(attr::kPrepare))
    function->name = func->hasAttr(attr::kEntry) ? "refresh" : "prepare";
  function->arena_bytes =
      func->getAttrOfType<IntegerAttr>(attr::kArenaBytes).getInt();
  StepWriter writer(*function, kernelIndices, locate);
  for (Operation &op : func.front().without_terminator()) {
    if (!isLegal(&op))
      return op.emitOpError("cannot stand in a module that has been fused");
    writer.write(&op);
  }
  return function;
}

} // namespace mlir::fp8
