//===- Stopwatch.cpp - How long a step should take ------------------------===//
//
// A step is bound by its arithmetic or by its bytes, whichever takes longer.
//
//===----------------------------------------------------------------------===//

#include "Cost/Stopwatch.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fp8 {
namespace {

double count(Value tensor) {
  return static_cast<double>(getNumElements(tensor));
}

template <typename Op>
double countAttentionFlops(Op op, double products) {
  auto keys = static_cast<double>(getShape(op.getKey())[AttentionOp::kTokens]);
  // Without a position, or with one at a guess, half of the keys lie ahead.
  double seen = op.getCausal() ? keys / 2 : keys;
  if (op.getWindow())
    seen = std::min(seen, static_cast<double>(*op.getWindow()));
  return 2 * products * count(op.getQuery()) * seen;
}

/// How often a kernel runs `op`.
double countTrips(Operation *op) {
  double trips = 1;
  while ((op = op->getParentOp())) {
    if (auto loop = dyn_cast<ParallelOp>(op))
      trips *= static_cast<double>(loop.getExtent());
    if (auto loop = dyn_cast<scf::ForOp>(op))
      trips *= static_cast<double>(
          getConstantIntValue(loop.getUpperBound()).value_or(1));
  }
  return trips;
}

/// Arithmetic on indices is mostly shared by a vector's lanes.
double countScalarOps(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 ||
      op->getResult(0).getType().isIndex())
    return 0;
  bool isSlow =
      isa<math::MathDialect>(op->getDialect()) && !isa<math::AbsFOp>(op);
  return isSlow || isa<arith::DivFOp, NarrowOp>(op) ? 10 : 1;
}

} // namespace

double countFlops(Operation *op) {
  return TypeSwitch<Operation *, double>(op)
      // Between them, the three tensors have each extent twice.
      .Case([&](ProductOpInterface product) {
        return 2 * std::sqrt(count(product.getLhs()) * count(product.getRhs()) *
                             count(op->getResult(0)));
      })
      .Case([](BatchMatmulOp product) {
        return 2 * count(product) *
               static_cast<double>(getShape(product.getLhs()).back());
      })
      .Case([](AttentionOp each) { return countAttentionFlops(each, 2); })
      .Case([](AttentionGradOp each) { return countAttentionFlops(each, 5); })
      .Default(0.0);
}

double countBytes(ValueRange tensors) {
  int64_t bytes = 0;
  for (Type type : tensors.getTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(type))
      bytes += getTensorBytes(tensor);
  return static_cast<double>(bytes);
}

/// A cache serves a second read, and a lookup reads only part of its table.
Stopwatch::Work Stopwatch::weigh(LaunchOp launch) {
  auto [entry, isNew] = kernels.try_emplace(launch.getKernel());
  Work &work = entry->second;
  if (!isNew)
    return work;
  auto kernel = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(
      launch, launch.getKernel());
  // Once mapped to a target, its loops no longer show their trips.
  if (kernel->hasAttr(attr::kTasks))
    return work = {0, countBytes(launch.getOperands()) +
                          countBytes(launch.getResults())};

  kernel.walk([&](Operation *op) {
    work.scalarOps += countScalarOps(op) * countTrips(op);
  });
  for (Value buffer : kernel.getArguments()) {
    auto type = cast<MemRefType>(buffer.getType());
    double loads = 0, stores = 0;
    for (Operation *access : buffer.getUsers())
      (isa<memref::StoreOp>(access) ? stores : loads) += countTrips(access);
    for (double accesses : {loads, stores})
      work.bytes +=
          std::min(accesses, static_cast<double>(type.getNumElements())) *
          static_cast<double>(getElementBytes(type.getElementType()));
  }
  return work;
}

double Stopwatch::countTraffic(Operation *op) {
  if (auto launch = dyn_cast<LaunchOp>(op))
    return weigh(launch).bytes;
  if (!isStep(op) || isa<CollectiveOpInterface>(op))
    return 0;
  return countBytes(op->getOperands()) + countBytes(op->getResults());
}

/// As on a ring.
double Stopwatch::timeCollective(CollectiveOpInterface op) const {
  auto ranks = static_cast<double>(mesh.getSize(op.getAxisAttr()));
  double bytes =
      std::max(countBytes(op->getOperands()), countBytes(op->getResults()));
  if (isa<AllReduceOp>(op))
    bytes *= 2;
  if (!isa<SendOp, RecvOp, BroadcastOp>(op))
    bytes *= (ranks - 1) / ranks;
  return machine.timeTransfer(bytes, getSpan(mesh, op.getAxisAttr()));
}

double Stopwatch::time(Operation *op) {
  if (auto collective = dyn_cast<CollectiveOpInterface>(op))
    return timeCollective(collective);
  if (auto launch = dyn_cast<LaunchOp>(op))
    return machine.timeKernel(weigh(launch).scalarOps, countTraffic(op));
  if (!isStep(op) || isa<WaitOp>(op))
    return 0;
  return machine.timeProduct(countFlops(op), countTraffic(op),
                             getElementTypeOrSelf(op->getOperand(0)));
}

} // namespace mlir::fp8
