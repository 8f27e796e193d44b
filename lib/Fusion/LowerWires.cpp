//===- LowerWires.cpp - Narrow wires as casts, collectives and sums -------===//
//
// Each piece of a legalized collective is a message, and is here one row of a
// matrix. On a float8 wire a row has a scale, which travels in a collective of
// the same kind. No library adds anything: terms travel to the rank that sums
// them. The runtime's groups do the same arithmetic outside programs.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_LOWERWIRES
#include "fp8/Passes.h.inc"

namespace {

/// Up to this size on the wire, an all-reduce is bound by latency.
constexpr int64_t kSmallAllReduceBytes = 64 << 10;
/// The most ranks whose terms one op adds.
constexpr int64_t kMostTerms = 32;

/// Rows as they travel. Only float8 has `scales`, which dequantize.
struct Messages {
  Value codes, scales;
};

Value viewAsRows(LocBuilder &b, Value tensor, int64_t rows) {
  return createView(b, tensor, {rows, getNumElements(tensor) / rows});
}

/// Rounds to f16, where infinities saturate too, and NaN stays.
Value saturate(LocBuilder &b, Value rows, FloatType type) {
  return createMap(
      b, getTensorType(rows).clone(type), {rows},
      [&](LocBuilder &b, ValueRange in) {
        float largest = getLargestValue(type);
        Value value = arith::MinimumFOp::create(
            b, arith::MaximumFOp::create(b, in[0], createF32(b, -largest)),
            createF32(b, largest));
        return convertFloat(b, value, type);
      });
}

/// One collective's use of a wire.
class WireLowering {
public:
  template <typename Op>
  explicit WireLowering(Op op)
      : b(op.getLoc(), op.getOperation()), axis(op.getAxis()),
        ranks(Mesh::of(op).getSize(axis)),
        element(getElementTypeOrSelf(op->getOperand(0))),
        wire(getWireType(op.getContext(), op.getWire())) {}

  Value lower(AllGatherOp, Value input) {
    return receive(gather(narrow(viewAsRows(b, input, 1))));
  }

  Value lower(AllToAllOp, Value input) {
    return receive(exchange(narrow(viewAsRows(b, input, ranks))));
  }

  Value lower(BroadcastOp op, Value input) {
    return receive(send(narrow(viewAsRows(b, input, 1)), [&](Value rows) {
      return BroadcastOp::create(b, rows.getType(), rows, axis, op.getPeer());
    }));
  }

  Value lower(ReduceScatterOp, Value input) {
    return convertElements(
        b, addUp(exchange(narrow(viewAsRows(b, input, ranks)))), element);
  }

  Value lower(AllReduceOp, Value input) {
    int64_t count = getNumElements(input);
    Value row = viewAsRows(b, input, 1);
    // Between two ranks, one exchange moves no more than two would.
    if (ranks <= 2 || count * wire.getWidth() / 8 <= kSmallAllReduceBytes)
      return convertElements(b, addUp(gather(narrow(row))), element);

    row = createPad(b, row, {1, ranks * llvm::divideCeilSigned(count, ranks)});
    Value sum = addUp(exchange(narrow(viewAsRows(b, row, ranks))));
    Value sums = receive(gather(narrow(sum)));
    return createTrim(b, viewAsRows(b, sums, 1), {1, count});
  }

  LocBuilder b;

private:
  Messages narrow(Value rows) {
    if (element == wire)
      return {convertElements(b, rows, wire)};
    if (element.isF64() || wire.isF16())
      rows = convertElements(b, rows, b.getF32Type());
    if (wire.isF16())
      return {saturate(b, rows, wire)};
    if (wire.isBF16())
      return {convertElements(b, rows, wire)};

    DenseI64ArrayAttr block = b.getDenseI64ArrayAttr({1, kWholeDim});
    Value amax = AmaxOp::create(b, rows, block.asArrayRef());
    auto scale = ScaleOp::create(b, ScaleRule::Exact, amax, wire,
                                 b.getF32FloatAttr(1e-12f).getValue());
    return {CastOp::create(b, wire, {rows, scale.getQuantize(), block}),
            scale.getDequantize()};
  }

  static Messages send(Messages messages, function_ref<Value(Value)> move) {
    Value scales = messages.scales ? move(messages.scales) : nullptr;
    return {move(messages.codes), scales};
  }

  Messages gather(Messages own) {
    return send(own, [&](Value row) {
      return AllGatherOp::create(
          b, getTensorType(row).clone({ranks, getShape(row).back()}), row, axis,
          0, 1);
    });
  }

  Messages exchange(Messages own) {
    return send(own, [&](Value rows) {
      return AllToAllOp::create(b, rows.getType(), rows, axis, 0, 1, 0, 1);
    });
  }

  /// Adds to `inputs` what `widen` needs for the elements of `row`.
  void readRow(SmallVectorImpl<Access> &inputs, Messages messages,
               AffineExpr row) {
    auto at = [&](AffineExpr column) {
      return AffineMap::get(2, 0, {row, column}, b.getContext());
    };
    inputs.emplace_back(messages.codes, at(b.getAffineDimExpr(1)));
    if (messages.scales)
      inputs.emplace_back(messages.scales, at(b.getAffineConstantExpr(0)));
  }

  /// Takes one element of a message off the front of `in`, and gives it in f32.
  static Value widen(LocBuilder &b, Messages messages, ValueRange &in) {
    Value value = convertFloat(b, in[0], b.getF32Type());
    if (messages.scales)
      value = arith::MulFOp::create(b, value, in[1]);
    in = in.drop_front(messages.scales ? 2 : 1);
    return value;
  }

  Value receive(Messages messages) {
    if (element == wire)
      return messages.codes;
    SmallVector<Access> inputs;
    readRow(inputs, messages, b.getAffineDimExpr(0));
    return createMap(b, getTensorType(messages.codes).clone(element), inputs,
                     [&](LocBuilder &b, ValueRange in) {
                       return convertFloat(b, widen(b, messages, in), element);
                     });
  }

  /// One row of f32. It is no reduction, as those may be reordered.
  Value addUp(Messages terms) {
    auto type = RankedTensorType::get({1, getShape(terms.codes).back()},
                                      b.getF32Type());
    Value total;
    for (int64_t first = 0; first < ranks; first += kMostTerms) {
      SmallVector<Access> inputs;
      if (total)
        inputs.emplace_back(total);
      for (int64_t rank : llvm::seq(first, std::min(first + kMostTerms, ranks)))
        readRow(inputs, terms, b.getAffineConstantExpr(rank));
      total = createMap(b, type, inputs, [&](LocBuilder &b, ValueRange in) {
        Value sum = widen(b, total ? Messages{} : terms, in);
        while (!in.empty())
          sum = arith::AddFOp::create(b, sum, widen(b, terms, in));
        return sum;
      });
    }
    return total;
  }

  StringRef axis;
  int64_t ranks;
  Type element;
  FloatType wire;
};

/// Whether dimension 0 of `op` counts its pieces.
bool isStacked(Operation *op) {
  return TypeSwitch<Operation *, bool>(op)
      .Case<AllGatherOp, ReduceScatterOp>([&](auto collective) {
        int64_t ranks = Mesh::of(op).getSize(collective.getAxis());
        return collective.getDim() == 0 && collective.getChunk() == 1 &&
               std::max(getShape(collective.getInput()).front(),
                        getShape(collective.getResult()).front()) == ranks;
      })
      .Case([](AllToAllOp collective) {
        return collective.getGatherDim() == collective.getSliceDim();
      })
      .Default(true);
}

template <typename Op>
LogicalResult lowerWire(Op op) {
  if (op.getWire() == Wire::None)
    return success();
  if (!isStacked(op))
    return op.emitOpError("must be legalized before its wire is lowered");
  WireLowering lowering(op);
  for (auto [input, result] : llvm::zip(op->getOperands(), op->getResults()))
    result.replaceAllUsesWith(
        createView(lowering.b, lowering.lower(op, input), getShape(result)));
  op.erase();
  return success();
}

struct LowerWires : impl::LowerWiresBase<LowerWires> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<AllGatherOp, AllToAllOp, BroadcastOp, ReduceScatterOp,
                AllReduceOp>([&](auto collective) {
            if (failed(lowerWire(collective)))
              signalPassFailure();
          });
    });
  }
};

} // namespace
} // namespace mlir::fp8
