//===- Structured.cpp - The gradients of all linalg ops -------------------===//
//
// Each element that a body reads gets a generic of its own, over the same
// loops. Its body is scalar reverse mode from the results' gradients to that
// element, and it sums over the loops that do not index the element's tensor:
//
//   y[i, j] = x[i, j] * w[j]     dx[i, j] = g[i, j] * w[j]
//                                dw[j]    = sum over i of g[i, j] * x[i, j]
//
// A tensor that is indexed by more than bare loops is left to Scatter.cpp.
//
//===----------------------------------------------------------------------===//

#include "Autodiff/Scatter.h"
#include "fp8/Dialect/Analysis.h"

namespace mlir::fp8 {
namespace {

using FoldKind = arith::AtomicRMWKind;

/// The loops of a map, if each dimension has its own or a single element.
std::optional<SmallVector<unsigned>> findOwnLoops(AffineMap map, Value tensor) {
  SmallVector<unsigned> loops;
  for (auto [index, extent] : llvm::zip(map.getResults(), getShape(tensor))) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    if (loop && !llvm::is_contained(loops, loop.getPosition()))
      loops.push_back(loop.getPosition());
    else if (extent != 1)
      return std::nullopt;
  }
  return loops;
}

class StructuredRule {
public:
  StructuredRule(linalg::LinalgOp op, Tape &tape)
      : op(op), tape(tape), b(tape.getBuilder()), fold(matchFold(op)),
        wide(b.getF32Type()) {
    op.getBlock()->walk([&](Operation *inner) {
      if (llvm::any_of(inner->getOperandTypes(), llvm::IsaPred<Float64Type>))
        wide = b.getF64Type();
    });
    for (Value result : op->getResults())
      gradients.push_back(tape.getGradient(result));
  }

  LogicalResult run() {
    if (op.getNumReductionLoops() > 0 && !fold)
      return op->emitOpError("has no gradient: it reduces, but not to one "
                             "sum, product, maximum or minimum");
    if (fold && fold->kind != FoldKind::addf)
      countTerms();
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
      if (tape.needsGradient(operand->get()) && isRead(*operand))
        tape.addGradient(operand->get(), deriveOperand(*operand));
    for (auto extract : op.getBlock()->getOps<tensor::ExtractOp>())
      if (tape.needsGradient(extract.getTensor()))
        tape.addGradient(extract.getTensor(), deriveExtract(extract));
    if (unknown)
      return unknown->emitOpError("has no gradient rule");
    return success();
  }

private:
  struct Adjoint {
    Real gradient;
    bool isChosen = false;
  };
  using Adjoints = DenseMap<Value, Adjoint>;

  AffineMap getResultMap(unsigned result = 0) {
    return op.getIndexingMapMatchingResult(op->getResult(result));
  }

  Real recallTerm(Replay &body) {
    return Real{&body.getBuilder(), body.replay(fold->term)}.to(wide);
  }

  /// As in PyTorch, a NaN is the extreme.
  Value isExtreme(Replay &body, Real term) {
    Real best = body.read(tape.recall(op->getResult(0)), getResultMap());
    bool skipsNaN =
        fold->kind == FoldKind::maxnumf || fold->kind == FoldKind::minnumf;
    Value isBest = term.is(arith::CmpFPredicate::OEQ, best.to(wide));
    if (skipsNaN)
      return isBest;
    return arith::OrIOp::create(body.getBuilder(), isBest,
                                term.is(arith::CmpFPredicate::UNO, term));
  }

  /// Counts the terms that tie for an extreme, or the zeros in a product, whose
  /// other factors it multiplies. An initial value is one more term.
  void countTerms() {
    bool isProduct = fold->kind == FoldKind::mulf;
    auto foldTerms = [&](FoldKind kind, auto compute) {
      Replay body(op, tape);
      Value folded =
          body.finish(compute(body, recallTerm(body)).value,
                      *findOwnLoops(getResultMap(), op->getResult(0)), kind);
      return createReshape(b, folded, getShape(op->getResult(0)));
    };
    count = foldTerms(FoldKind::addf, [&](Replay &body, Real term) {
      Value counts = isProduct ? term.equals(0) : isExtreme(body, term);
      return term.like(0).unless(counts, 1);
    });
    if (isProduct)
      nonzero = foldTerms(FoldKind::mulf, [](Replay &, Real term) {
        return term.unless(term.equals(0), 1);
      });
  }

  Adjoint getTermAdjoint(Replay &body) {
    Real g = body.read(gradients[0], getResultMap());
    if (fold->kind == FoldKind::addf)
      return {g};
    g = g.to(wide);
    Real term = recallTerm(body), counted = body.read(count, getResultMap());
    if (fold->kind != FoldKind::mulf) {
      Real share = g / counted;
      return {g.like(0).unless(isExtreme(body, term), share), true};
    }
    Value isZero = term.equals(0);
    Real otherZeros = counted.unless(isZero, counted + -1);
    Real others = body.read(nonzero, getResultMap());
    others = others / term.unless(isZero, 1);
    Real init = body.read(tape.recall(op.getDpsInits()[0]), getResultMap());
    others = others * init.to(wide);
    return {g * g.like(0).unless(otherZeros.equals(0), others)};
  }

  /// The initial value of an extreme gets the gradient if no term does.
  Value deriveInit() {
    if (fold->kind == FoldKind::addf)
      return gradients[0];
    SmallVector<Access> inputs{gradients[0], count};
    if (nonzero)
      inputs.emplace_back(nonzero);
    return createMap(b, getTensorType(count), inputs,
                     [&](LocBuilder &b, ValueRange in) {
                       Real g = Real{&b, in[0]}.to(wide);
                       if (nonzero)
                         g = g * Real{&b, in[2]};
                       Value isAlone = Real{&b, in[1]}.equals(0);
                       return g.like(0).unless(isAlone, g).value;
                     });
  }

  /// What flows back through one use of a scalar.
  Adjoint passBack(OpOperand &use, Replay &body, Adjoints &known) {
    Operation *user = use.getOwner(), *yield = op.getBlock()->getTerminator();
    if (fold && user == yield->getOperand(0).getDefiningOp())
      return getTermAdjoint(body);
    if (unsigned result = use.getOperandNumber(); user == yield)
      return {gradients[result]
                  ? body.read(gradients[result], getResultMap(result))
                  : Real()};
    if (!passesGradient(user))
      return {};
    Adjoint after = getAdjoint(user->getResult(0), body, known);
    if (!after.gradient.value)
      return {};
    Real before =
        applyChainRule(use, after.gradient, after.isChosen, wide,
                       [&](Value value) { return body.replay(value); });
    if (!before.value)
      unknown = user;
    return {before, after.isChosen || isChoice(user)};
  }

  /// Its gradient is null if no result depends smoothly on `scalar`.
  Adjoint getAdjoint(Value scalar, Replay &body, Adjoints &known) {
    if (auto found = known.find(scalar); found != known.end())
      return found->second;
    Adjoint sum;
    for (OpOperand &use : scalar.getUses()) {
      Adjoint term = passBack(use, body, known);
      if (term.gradient.value && sum.gradient.value) {
        Real earlier = sum.gradient.to(wide);
        sum = {earlier + term.gradient.to(wide), sum.isChosen || term.isChosen};
      } else if (term.gradient.value) {
        sum = term;
      }
    }
    return known[scalar] = sum;
  }

  /// Steps, such as those of rounding, have a slope of 0.
  Real derive(Value element, Replay &body) {
    Adjoints known;
    Real gradient = getAdjoint(element, body, known).gradient;
    if (gradient.value)
      return gradient;
    LocBuilder &inner = body.getBuilder();
    return {&inner, arith::ConstantOp::create(inner, inner.getZeroAttr(wide))};
  }

  Value deriveOperand(OpOperand &operand) {
    if (fold && op.isDpsInit(&operand))
      return deriveInit();
    Value tensor = operand.get();
    Value element = op.getMatchingBlockArgument(&operand);
    AffineMap map = op.getMatchingIndexingMap(&operand);
    if (auto loops = findOwnLoops(map, tensor)) {
      Replay body(op, tape);
      Real term = derive(element, body);
      if (loops->size() < op.getNumLoops())
        term = term.to(wide);
      return createReshape(b, body.finish(term.value, *loops),
                           getShape(tensor));
    }
    return scatterToOperand(operand, tape, wide, [&](Replay &body) {
      return derive(element, body);
    });
  }

  Value deriveExtract(tensor::ExtractOp extract) {
    return scatterToExtracted(extract, tape, wide, [&](Replay &body) {
      return derive(extract, body);
    });
  }

  linalg::LinalgOp op;
  Tape &tape;
  LocBuilder &b;
  std::optional<Fold> fold;
  /// The type that gradients are computed in.
  Type wide;
  SmallVector<Value> gradients;
  /// What `countTerms` found.
  Value count, nonzero;
  Operation *unknown = nullptr;
};

} // namespace

LogicalResult emitStructuredGradients(linalg::LinalgOp op, Tape &tape) {
  return StructuredRule(op, tape).run();
}

} // namespace mlir::fp8
