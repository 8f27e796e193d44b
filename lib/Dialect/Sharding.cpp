//===- Sharding.cpp - The sharding attribute ------------------------------===//

#include "fp8/Dialect/Ops.h"
#include "mlir/IR/DialectImplementation.h"

namespace mlir::fp8 {

ArrayRef<Split> ShardingAttr::getSplits(unsigned dim) const {
  return getSplits()
      .drop_while([&](const Split &split) { return split.dim < dim; })
      .take_while([&](const Split &split) { return split.dim == dim; });
}

ShardingAttr ShardingAttr::withoutPartial() const {
  return get(getContext(), getRank(), getSplits());
}

LogicalResult
ShardingAttr::verifyFor(ArrayRef<int64_t> shape, const Mesh &mesh,
                        function_ref<InFlightDiagnostic()> emitError) const {
  if (getRank() != shape.size()) // C1
    return emitError() << "has a sharding of " << getRank()
                       << " dimensions for a tensor of " << shape.size();

  SmallVector<StringAttr> axes(getPartialAxes());
  for (const Split &split : getSplits())
    axes.push_back(split.axis);
  for (StringAttr axis : axes) { // C2
    if (!mesh.find(axis))
      return emitError() << "is sharded over " << axis
                         << ", which is not an axis of the mesh";
    if (llvm::count(axes, axis) > 1)
      return emitError() << "is sharded over " << axis << " twice";
  }

  SmallVector<int64_t> extents(shape);
  for (const Split &split : getSplits()) {
    auto [dim, axis, chunk, parts] = split;
    int64_t sum = split.getPartsSum();
    if (parts && (split != getSplits(dim).front() || shape[dim] % sum != 0 ||
                  chunk % sum != 0)) // C4
      return emitError() << "has parts over " << axis
                         << ", which need it to be the first axis of dimension "
                         << dim << ", with an extent and a chunk that are "
                         << "multiples of " << sum;
    int64_t least = getEvenChunk(extents[dim], mesh.getSize(axis), sum);
    if (chunk != Split::kOmitted && chunk < least) // C3
      return emitError() << "has chunks of " << chunk << " over " << axis
                         << ", which do not cover the " << extents[dim]
                         << " elements of dimension " << dim;
    extents[dim] = std::min(extents[dim], std::max(chunk, least));
  }
  return success();
}

ShardingAttr ShardingAttr::resolve(ArrayRef<int64_t> shape,
                                   const Mesh &mesh) const {
  SmallVector<int64_t> extents(shape);
  SmallVector<Split> splits;
  for (Split split : getSplits()) {
    int64_t &extent = extents[split.dim], ranks = mesh.getSize(split.axis);
    if (ranks == 1)
      continue;
    if (split.chunk == Split::kOmitted)
      split.chunk = getEvenChunk(extent, ranks, split.getPartsSum());
    splits.push_back(split);
    extent = std::min(extent, split.chunk);
  }
  return get(getContext(), getRank(), splits, getPartialAxes(), getCombiner());
}

SmallVector<int64_t> ShardingAttr::getLocalShape(ArrayRef<int64_t> shape,
                                                 const Mesh &mesh,
                                                 int64_t rank) const {
  SmallVector<int64_t> local;
  for (auto [dim, extent] : llvm::enumerate(shape))
    local.push_back(mesh.getInterval(extent, getSplits(dim), rank).size);
  return local;
}

static ParseResult parseChunk(AsmParser &parser, Split &split) {
  if (parser.parseOptionalColon())
    return success();
  if (parser.parseInteger(split.chunk))
    return failure();
  if (split.chunk < 1)
    return parser.emitError(parser.getNameLoc(), "a chunk must be positive");
  return success();
}

static ParseResult parseParts(AsmParser &parser, Split &split) {
  if (parser.parseOptionalKeyword("parts"))
    return success();
  SmallVector<int64_t> ratios;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parser.parseInteger(ratios.emplace_back());
      }))
    return failure();
  if (ratios.size() < 2 || !llvm::all_of(ratios, [](int64_t ratio) {
        return ratio > 0 && llvm::isInt<32>(ratio);
      }))
    return parser.emitError(parser.getNameLoc(),
                            "parts must be two or more positive ratios");
  split.parts = parser.getBuilder().getDenseI64ArrayAttr(ratios);
  return success();
}

Attribute ShardingAttr::parse(AsmParser &parser, Type) {
  using Delimiter = AsmParser::Delimiter;
  unsigned rank = 0;
  SmallVector<Split> splits;
  SmallVector<StringAttr> partialAxes;

  auto parseAxis = [&](StringAttr &axis) {
    std::string name;
    ParseResult result = parser.parseKeywordOrString(&name);
    axis = parser.getBuilder().getStringAttr(name);
    return result;
  };
  auto parseSplit = [&]() -> ParseResult {
    Split &split = splits.emplace_back(Split{rank, {}, Split::kOmitted});
    return failure(parseAxis(split.axis) || parseChunk(parser, split) ||
                   parseParts(parser, split));
  };
  auto parseDim = [&] {
    ParseResult result =
        parser.parseCommaSeparatedList(Delimiter::Braces, parseSplit);
    ++rank;
    return result;
  };

  if (parser.parseLess() ||
      parser.parseCommaSeparatedList(Delimiter::Square, parseDim))
    return {};
  FailureOr<Combiner> combiner = Combiner::Sum;
  if (succeeded(parser.parseOptionalComma())) {
    combiner = FieldParser<Combiner>::parse(parser);
    if (failed(combiner) ||
        parser.parseCommaSeparatedList(Delimiter::Braces, [&] {
          return parseAxis(partialAxes.emplace_back());
        }))
      return {};
  }
  if (parser.parseGreater())
    return {};
  return get(parser.getContext(), rank, splits, partialAxes, *combiner);
}

void ShardingAttr::print(AsmPrinter &printer) const {
  printer << "<[";
  llvm::interleaveComma(llvm::seq(getRank()), printer, [&](unsigned dim) {
    printer << "{";
    llvm::interleaveComma(getSplits(dim), printer, [&](const Split &split) {
      printer.printKeywordOrString(split.axis);
      if (split.chunk != Split::kOmitted)
        printer << ":" << split.chunk;
      if (split.parts)
        printer << " parts [" << split.parts.asArrayRef() << "]";
    });
    printer << "}";
  });
  printer << "]";
  if (isPartial()) {
    printer << ", " << stringifyCombiner(getCombiner()) << " {";
    llvm::interleaveComma(getPartialAxes(), printer, [&](StringAttr axis) {
      printer.printKeywordOrString(axis);
    });
    printer << "}";
  }
  printer << ">";
}

} // namespace mlir::fp8
