//===- Rules.cpp - The gradients of layers and of data movement -----------===//

#include "Autodiff/Tape.h"
#include "Dialect/Idioms.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {
namespace {

/// The sum over all dimensions but the last, in f32.
Value sumTokens(LocBuilder &b, Value tensor) {
  ArrayRef<int64_t> shape = getShape(tensor);
  return createReduce(b, convertElements(b, tensor, b.getF32Type()),
                      createFill(b, shape.back(), b.getF32FloatAttr(0)),
                      llvm::to_vector(llvm::seq<int64_t>(shape.size() - 1)),
                      arith::AtomicRMWKind::addf);
}

LogicalResult differentiate(LinearOp op, Value g, Tape &tape) {
  if (op.getProduct() != Product::Forward)
    return op.emitOpError("is part of a backward pass, and has no gradient");
  LocBuilder &b = tape.getBuilder();
  auto addProduct = [&](Value operand, Product product, Value other) {
    if (tape.needsGradient(operand))
      tape.addGradient(operand,
                       LinearOp::create(b, operand.getType(), op.getLayer(),
                                        product, g, tape.keep(other), nullptr));
  };
  addProduct(op.getLhs(), Product::InputGrad, op.getRhs());
  addProduct(op.getRhs(), Product::WeightGrad, op.getLhs());
  if (op.getBias() && tape.needsGradient(op.getBias()))
    tape.addGradient(op.getBias(), sumTokens(b, g));
  return success();
}

LogicalResult differentiate(EmbeddingOp op, Value g, Tape &tape) {
  LocBuilder &b = tape.getBuilder();
  if (!getElementTypeOrSelf(g).isF64())
    g = convertElements(b, g, b.getF32Type());
  Value ids = tape.recall(op.getIds());
  tape.addGradient(op.getTable(),
                   EmbeddingGradOp::create(
                       b, getTensorType(g).clone(getShape(op.getTable())),
                       op.getLayer(), g, ids));
  return success();
}

LogicalResult differentiate(AttentionOp op, Value g, Tape &tape) {
  SmallVector<Value> sources{op.getQuery(), op.getKey(), op.getValue()};
  if (op.getMask() && tape.needsGradient(op.getMask()))
    sources.push_back(op.getMask());
  auto recall = [&](Value tensor) {
    return tensor ? tape.recall(tensor) : nullptr;
  };
  // These three are in memory anyway, whatever they were made from.
  Value query = tape.keep(op.getQuery()), key = tape.keep(op.getKey());
  Value value = tape.keep(op.getValue()), mask = recall(op.getMask());
  Value position = recall(op.getPosition());
  auto gradients = AttentionGradOp::create(
      tape.getBuilder(), TypeRange(ValueRange(sources)), query, key, value,
      mask, position, g, op.getScaleAttr(), op.getCausalAttr(),
      op.getWindowAttr());
  for (auto [source, gradient] : llvm::zip(sources, gradients.getResults()))
    if (tape.needsGradient(source))
      tape.addGradient(source, gradient);
  return success();
}

LogicalResult differentiate(OverwriteOp op, Value g, Tape &tape) {
  LocBuilder &b = tape.getBuilder();
  Value update = op.getUpdate(), position = tape.recall(op.getPosition());
  if (tape.needsGradient(op.getInput()))
    tape.addGradient(op.getInput(),
                     OverwriteOp::create(b, g.getType(), g,
                                         createZeros(b, getTensorType(update)),
                                         op.getDim(), position));
  if (!tape.needsGradient(update))
    return success();
  unsigned rank = getShape(g).size(), dim = op.getDim();
  int64_t latest = getShape(g)[dim] - getShape(update)[dim];
  auto readRun = [&](LocBuilder &b, ValueRange in) -> Value {
    Value start = arith::IndexCastOp::create(b, b.getIndexType(), in[0]);
    start = arith::MaxSIOp::create(b, start, createIndex(b, 0));
    start = arith::MinSIOp::create(b, start, createIndex(b, latest));
    SmallVector<Value> indices = createIndices(b, rank);
    indices[dim] = arith::AddIOp::create(b, indices[dim], start);
    return tensor::ExtractOp::create(b, g, indices);
  };
  Access start(position, AffineMap::get(rank, 0, b.getContext()));
  tape.addGradient(update, createMap(b, getTensorType(update), start, readRun));
  return success();
}

LogicalResult differentiate(ReshardOp op, Value g, Tape &tape) {
  tape.addGradient(op.getInput(), g);
  return success();
}

LogicalResult differentiate(HandoffOp op, Value g, Tape &tape) {
  tape.addGradient(op.getInput(), HandoffOp::create(tape.getBuilder(), g,
                                                    op.getTo(), op.getFrom()));
  return success();
}

LogicalResult differentiate(tensor::ExpandShapeOp op, Value g, Tape &tape) {
  tape.addGradient(op.getSrc(), tensor::CollapseShapeOp::create(
                                    tape.getBuilder(), op.getSrcType(), g,
                                    op.getReassociationIndices()));
  return success();
}

LogicalResult differentiate(tensor::CollapseShapeOp op, Value g, Tape &tape) {
  tape.addGradient(op.getSrc(), tensor::ExpandShapeOp::create(
                                    tape.getBuilder(), op.getSrcType(), g,
                                    op.getReassociationIndices()));
  return success();
}

/// Puts `stride` - 1 zeros between the elements along `dim`.
Value spread(LocBuilder &b, Value tensor, unsigned dim, int64_t stride) {
  SmallVector<int64_t> shape(getShape(tensor)), nested(shape);
  nested.insert(nested.begin() + dim + 1, 1);
  tensor = createReshape(b, tensor, nested);
  nested[dim + 1] = stride;
  shape[dim] *= stride;
  tensor = createReshape(b, createPad(b, tensor, nested), shape);
  return createSlice(b, tensor, dim, {0, shape[dim] - stride + 1});
}

/// Zeros of `shape`, with `part` at `offsets`.
Value surround(LocBuilder &b, Value part, ArrayRef<int64_t> offsets,
               ArrayRef<int64_t> shape) {
  SmallVector<OpFoldResult> low, high;
  for (auto [offset, size, extent] :
       llvm::zip(offsets, getShape(part), shape)) {
    low.push_back(b.getIndexAttr(offset));
    high.push_back(b.getIndexAttr(extent - offset - size));
  }
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(getElementTypeOrSelf(part)));
  return tensor::PadOp::create(b, getTensorType(part).clone(shape), part, low,
                               high, zero);
}

LogicalResult differentiate(tensor::ExtractSliceOp op, Value g, Tape &tape) {
  LocBuilder &b = tape.getBuilder();
  Value source = op.getSource();
  g = createReshape(b, g, op.getStaticSizes());
  SmallVector<unsigned> cut;
  for (auto [dim, size, stride] :
       llvm::enumerate(op.getStaticSizes(), op.getStaticStrides())) {
    if (size > 1 && stride < 1)
      return op.emitOpError("has a gradient only if its strides are positive");
    if (size > 1 && stride > 1)
      g = spread(b, g, dim, stride);
    if (getShape(g)[dim] != getShape(source)[dim])
      cut.push_back(dim);
  }
  ArrayRef<int64_t> offsets = op.getStaticOffsets();
  if (cut.empty())
    tape.addGradient(source, g);
  else if (unsigned dim = cut.front(); cut.size() == 1)
    tape.addGradient(source, dim, {offsets[dim], getShape(g)[dim]}, g);
  else
    tape.addGradient(source, surround(b, g, offsets, getShape(source)));
  return success();
}

/// Adds to the gradient of `part` what lies at `offsets` in `g`.
void addPart(Value part, Value g, ArrayRef<int64_t> offsets, Tape &tape) {
  if (!tape.needsGradient(part) || getNumElements(part) == 0)
    return;
  for (auto [dim, offset, size] : llvm::enumerate(offsets, getShape(part)))
    g = createSlice(tape.getBuilder(), g, dim, {offset, size});
  tape.addGradient(part, g);
}

LogicalResult differentiate(tensor::PadOp op, Value g, Tape &tape) {
  addPart(op.getSource(), g, op.getStaticLow(), tape);
  return success();
}

LogicalResult differentiate(tensor::ConcatOp op, Value g, Tape &tape) {
  SmallVector<int64_t> offsets(op.getRank());
  for (Value part : op.getInputs()) {
    addPart(part, g, offsets, tape);
    offsets[op.getDim()] += getShape(part)[op.getDim()];
  }
  return success();
}

template <typename Op>
struct GradientModel
    : DifferentiableOpInterface::ExternalModel<GradientModel<Op>, Op> {
  LogicalResult emitGradients(Operation *op, Tape &tape) const {
    Value result = op->getResult(0);
    for (OpResult other : op->getResults().drop_front())
      if (tape.getGradient(other))
        return op->emitOpError("has no gradient for result ")
               << other.getResultNumber();
    // A replica without tokens must still gather weights with the others.
    if (getNumElements(result) > 0 ||
        (isa<LinearOp>(op) && getNumElements(op->getOperand(1)) > 0))
      return differentiate(cast<Op>(op), tape.getGradient(result), tape);
    // A sum of nothing is still a gradient, as in PyTorch.
    for (Value operand : op->getOperands())
      if (tape.needsGradient(operand))
        tape.addGradient(
            operand, createZeros(tape.getBuilder(), getTensorType(operand)));
    return success();
  }
};

template <typename... Ops>
void attachGradients(MLIRContext *context) {
  (Ops::template attachInterface<GradientModel<Ops>>(*context), ...);
}

} // namespace

void registerGradientRules(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, Fp8Dialect *) {
    attachGradients<LinearOp, EmbeddingOp, AttentionOp, OverwriteOp, ReshardOp,
                    HandoffOp>(context);
  });
  registry.addExtension(+[](MLIRContext *context, tensor::TensorDialect *) {
    using namespace tensor;
    attachGradients<ExpandShapeOp, CollapseShapeOp, ExtractSliceOp, PadOp,
                    ConcatOp>(context);
  });
}

} // namespace mlir::fp8
