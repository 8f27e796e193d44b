//===- IndexSpace.cpp - Index arithmetic over a kernel's loops ------------===//

#include "Fusion/IndexSpace.h"
#include "fp8/Dialect/Analysis.h"
#include "mlir/Dialect/Affine/Utils.h"

#include <numeric>

namespace mlir::fp8 {
namespace {

/// The divisions and remainders within `index`.
SmallVector<AffineBinaryOpExpr> getDivisions(AffineExpr index) {
  SmallVector<AffineBinaryOpExpr> divisions;
  index.walk([&](AffineExpr part) {
    if (auto binary = dyn_cast<AffineBinaryOpExpr>(part))
      if (part.getKind() != AffineExprKind::Add &&
          part.getKind() != AffineExprKind::Mul)
        divisions.push_back(binary);
  });
  return divisions;
}

int64_t getConstant(AffineExpr index) {
  return cast<AffineConstantExpr>(index).getValue();
}

struct Term {
  AffineExpr factor;
  int64_t coefficient;
};

void collectTerms(AffineExpr index, int64_t coefficient,
                  SmallVectorImpl<Term> &terms) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(index);
  if (index.getKind() == AffineExprKind::Add) {
    collectTerms(binary.getLHS(), coefficient, terms);
    collectTerms(binary.getRHS(), coefficient, terms);
  } else if (index.getKind() == AffineExprKind::Mul) {
    collectTerms(binary.getLHS(), coefficient * getConstant(binary.getRHS()),
                 terms);
  } else if (isa<AffineConstantExpr>(index)) {
    terms.push_back({getAffineConstantExpr(1, index.getContext()),
                     coefficient * getConstant(index)});
  } else {
    terms.push_back({index, coefficient});
  }
}

} // namespace

AffineExpr IndexSpace::get(unsigned variable) const {
  return extents[variable] == 1 ? getAffineConstantExpr(0, context)
                                : getAffineDimExpr(variable, context);
}

AffineExpr IndexSpace::add(int64_t extent) {
  extents.push_back(extent);
  return get(extents.size() - 1);
}

/// The quotient and remainder. Writes `index` as unit * high + low, with low in
/// [0, unit) for the largest unit that divides `divisor`; low then drops out of
/// the division.
std::pair<AffineExpr, AffineExpr> IndexSpace::divide(AffineExpr index,
                                                     int64_t divisor) const {
  if (IndexRange range = getIndexRange(index, extents);
      range.min >= divisor && range.min / divisor == range.max / divisor) {
    int64_t quotient = range.min / divisor;
    return {getAffineConstantExpr(quotient, context),
            index - quotient * divisor};
  }

  SmallVector<Term> terms;
  collectTerms(index, 1, terms);
  SmallVector<int64_t> units{divisor, 1};
  for (const Term &term : terms)
    units.push_back(std::gcd(divisor, term.coefficient));
  llvm::sort(units, std::greater());

  for (int64_t unit : units) {
    AffineExpr high = getAffineConstantExpr(0, context), low = high;
    for (auto [factor, coefficient] : terms) {
      if (coefficient % unit == 0)
        high = high + factor * (coefficient / unit);
      else
        low = low + factor * coefficient;
    }
    if (IndexRange range = getIndexRange(low, extents);
        range.min < 0 || range.max >= unit)
      continue;
    int64_t rest = divisor / unit;
    if (IndexRange range = getIndexRange(high, extents);
        range.min >= 0 && range.max < rest)
      return {getAffineConstantExpr(0, context), index};
    return {high.floorDiv(rest), high % rest * unit + low};
  }
  llvm_unreachable("a unit of 1 leaves no low part");
}

Indices IndexSpace::delinearize(AffineExpr offset,
                                ArrayRef<int64_t> shape) const {
  Indices indices(shape.size(), getAffineConstantExpr(0, context));
  int64_t outer = ShapedType::getNumElements(shape);
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    outer /= shape[dim];
    if (shape[dim] == 1)
      continue;
    // An offset is in bounds, so the outermost index needs no remainder.
    if (outer == 1)
      indices[dim] = offset;
    else
      std::tie(offset, indices[dim]) = divide(offset, shape[dim]);
  }
  return indices;
}

AffineExpr IndexSpace::linearize(ArrayRef<AffineExpr> indices,
                                 ArrayRef<int64_t> shape) const {
  AffineExpr offset = getAffineConstantExpr(0, context);
  int64_t stride = 1;
  for (auto [index, extent] : llvm::reverse(llvm::zip(indices, shape))) {
    offset = index * stride + offset;
    stride *= extent;
  }
  // Flattening reunites quotients with their remainders, but takes a lone
  // remainder apart, which loses its range.
  AffineExpr flat = simplifyAffineExpr(offset, extents.size(), 0);
  size_t left = getDivisions(flat).size();
  return left == 0 || left < getDivisions(offset).size() ? flat : offset;
}

Indices IndexSpace::apply(AffineMap map, ArrayRef<AffineExpr> loops) const {
  auto substitute = [&](auto &self, AffineExpr index) -> AffineExpr {
    auto binary = dyn_cast<AffineBinaryOpExpr>(index);
    if (!binary)
      return index.replaceDims(loops);
    AffineExpr lhs = self(self, binary.getLHS()),
               rhs = self(self, binary.getRHS());
    if (index.getKind() == AffineExprKind::FloorDiv)
      return divide(lhs, getConstant(rhs)).first;
    if (index.getKind() == AffineExprKind::Mod)
      return divide(lhs, getConstant(rhs)).second;
    return getAffineBinaryOpExpr(index.getKind(), lhs, rhs);
  };
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr index) {
    return substitute(substitute, index);
  });
}

bool IndexSpace::isLinearInLanes(AffineExpr index) {
  return llvm::none_of(getDivisions(index), [](AffineExpr division) {
    return division.isFunctionOfDim(kLane);
  });
}

int64_t IndexSpace::getRowGroup(AffineExpr offset) const {
  auto getStep = [&](unsigned variable) {
    Indices point(extents.size(), getAffineConstantExpr(0, context));
    int64_t origin = getConstant(offset.replaceDims(point));
    point[variable] = getAffineConstantExpr(1, context);
    return getConstant(offset.replaceDims(point)) - origin;
  };
  if (!isLinearInLanes(offset) || getStep(kRow) != 1 || getStep(kLane) <= 1)
    return 1;
  int64_t group = extents[kRow];
  for (AffineBinaryOpExpr division : getDivisions(offset)) {
    if (!division.isFunctionOfDim(kRow) ||
        division.getLHS().getKind() == AffineExprKind::FloorDiv)
      continue;
    if (!isa<AffineDimExpr>(division.getLHS()) ||
        division.getKind() == AffineExprKind::CeilDiv)
      return 1;
    group = std::gcd(group, getConstant(division.getRHS()));
  }
  return group;
}

Value IndexSpace::emit(LocBuilder &b, AffineExpr index,
                       ValueRange variables) const {
  if (auto binary = dyn_cast<AffineBinaryOpExpr>(index)) {
    Value lhs = emit(b, binary.getLHS(), variables);
    Value rhs = emit(b, binary.getRHS(), variables);
    if (index.getKind() == AffineExprKind::Add)
      return arith::AddIOp::create(b, lhs, rhs);
    if (index.getKind() == AffineExprKind::Mul)
      return arith::MulIOp::create(b, lhs, rhs);
    bool isNatural = getIndexRange(binary.getLHS(), extents).min >= 0;
    if (isNatural && index.getKind() == AffineExprKind::FloorDiv)
      return arith::DivUIOp::create(b, lhs, rhs);
    if (isNatural && index.getKind() == AffineExprKind::Mod)
      return arith::RemUIOp::create(b, lhs, rhs);
  }
  return affine::expandAffineExpr(b, b.getLoc(), index, variables, {});
}

} // namespace mlir::fp8
