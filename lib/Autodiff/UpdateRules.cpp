//===- UpdateRules.cpp - PyTorch's SGD, Adam and AdamW --------------------===//

#include "Autodiff/UpdateRules.h"
#include "Autodiff/Real.h"

namespace mlir::fp8 {
namespace {

Real complement(Real share) { return share.like(1) - share; }

Real ifZero(Real tested, Real then, Real otherwise) {
  return otherwise.unless(tested.equals(0), then);
}

template <size_t Count>
std::array<Real, Count> unpack(LocBuilder &b, ValueRange values) {
  std::array<Real, Count> numbers;
  for (auto [number, value] : llvm::zip(numbers, values))
    number = {&b, value};
  return numbers;
}

SmallVector<Value> deriveSgd(LocBuilder &, ValueRange settings, ValueRange) {
  return settings;
}

SmallVector<Value> updateSgd(LocBuilder &b, ValueRange factors,
                             ValueRange element) {
  auto [rate, decay] = unpack<2>(b, factors);
  auto [gradient, weight] = unpack<2>(b, element);
  Real decayed = gradient + decay * weight;
  return {weight - rate * decayed};
}

/// The first step follows its gradient alone, and so does every step of a group
/// without momentum, which leaves its buffers as they are.
SmallVector<Value> deriveMomentum(LocBuilder &b, ValueRange settings,
                                  ValueRange step) {
  auto [rate, decay, momentum, dampening, nesterov] = unpack<5>(b, settings);
  Real memory =
      ifZero(complement(Real{&b, step.front()}), momentum.like(0), momentum);
  Real gain = ifZero(memory, memory.like(1), complement(dampening));
  return {rate, decay, memory, gain, momentum, nesterov};
}

SmallVector<Value> updateMomentum(LocBuilder &b, ValueRange factors,
                                  ValueRange element) {
  auto [rate, decay, memory, gain, momentum, nesterov] = unpack<6>(b, factors);
  auto [gradient, weight, buffer] = unpack<3>(b, element);
  Real decayed = gradient + decay * weight;
  Real kept = memory * buffer;
  Real next = kept + gain * decayed;
  return {weight - rate * ifZero(nesterov, next, decayed + momentum * next),
          ifZero(momentum, buffer, next)};
}

/// AdamW shrinks the weight, where Adam adds it to the gradient.
template <bool IsDecoupled>
SmallVector<Value> deriveAdam(LocBuilder &b, ValueRange settings,
                              ValueRange step) {
  auto [rate, decay, beta1, beta2, epsilon] = unpack<5>(b, settings);
  auto getCorrection = [&](Real beta) {
    return complement(beta.apply<math::PowFOp>(Real{&b, step.front()}));
  };
  return {rate / getCorrection(beta1),
          IsDecoupled ? complement(rate * decay) : decay,
          complement(beta1),
          beta2,
          complement(beta2),
          getCorrection(beta2).template apply<math::RsqrtOp>(),
          epsilon};
}

template <bool IsDecoupled>
SmallVector<Value> updateAdam(LocBuilder &b, ValueRange factors,
                              ValueRange element) {
  auto [rate, decay, gain1, beta2, gain2, unbias, epsilon] =
      unpack<7>(b, factors);
  auto [gradient, weight, mean, square] = unpack<4>(b, element);
  if (IsDecoupled)
    weight = weight * decay;
  else
    gradient = gradient + decay * weight;
  mean = mean + gain1 * (gradient - mean);
  square = beta2 * square;
  square = square + gain2 * gradient * gradient;
  Real spread = square.template apply<math::SqrtOp>() * unbias + epsilon;
  return {weight - rate * mean / spread, mean, square};
}

constexpr StringLiteral kSgdSettings[] = {"lr", "weight_decay"};
constexpr StringLiteral kMomentumSettings[] = {"lr", "weight_decay", "momentum",
                                               "dampening", "nesterov"};
constexpr StringLiteral kAdamSettings[] = {"lr", "weight_decay", "beta1",
                                           "beta2", "eps"};
constexpr StringLiteral kBuffer[] = {"momentum_buffer"};
constexpr StringLiteral kAverages[] = {"exp_avg", "exp_avg_sq"};

constexpr UpdateRule kUpdateRules[] = {
    {"sgd", kSgdSettings, {}, deriveSgd, updateSgd},
    {"momentum", kMomentumSettings, kBuffer, deriveMomentum, updateMomentum},
    {"adam", kAdamSettings, kAverages, deriveAdam<false>, updateAdam<false>},
    {"adamw", kAdamSettings, kAverages, deriveAdam<true>, updateAdam<true>},
};

} // namespace

const UpdateRule *findUpdateRule(StringRef name, Location loc) {
  for (const UpdateRule &rule : kUpdateRules)
    if (rule.name == name)
      return &rule;
  emitError(loc) << "unknown optimizer '" << name
                 << "'; a program can hold sgd, momentum, adam or adamw. For "
                    "any other, use --backward, or fp8c.compile";
  return nullptr;
}

} // namespace mlir::fp8
