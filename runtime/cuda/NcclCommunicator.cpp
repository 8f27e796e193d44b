//===- NcclCommunicator.cpp - Collectives over NCCL -----------------------===//

#include "cuda/CudaDevice.h"
#include "support/Context.h"

#include <algorithm>

namespace fp8::rt::cuda {
namespace {

/// A reduction in NCCL's terms. All else travels as bytes.
struct Arithmetic {
  ncclDataType_t type;
  size_t elementBytes;
  ncclRedOp_t op;

  size_t count(const Transfer &transfer) const {
    return transfer.bytes / elementBytes;
  }
};

Arithmetic translate(Reduction reduction) {
  bool sum = reduction.combiner == fb::Combiner::Sum;
  ncclRedOp_t op = sum ? ncclSum : ncclMax;
  switch (reduction.dtype) {
  case fb::DType::I8:
    return {ncclInt8, 1, op};
  case fb::DType::I32:
    return {ncclInt32, 4, op};
  case fb::DType::I64:
    return {ncclInt64, 8, op};
  default:
    break;
  }
  // NCCL's maximum of floats would drop NaN.
  if (sum) {
    switch (reduction.dtype) {
    case fb::DType::U8:
      return {ncclUint8, 1, op};
    case fb::DType::F16:
      return {ncclFloat16, 2, op};
    case fb::DType::BF16:
      return {ncclBfloat16, 2, op};
    case fb::DType::F32:
      return {ncclFloat32, 4, op};
    case fb::DType::F64:
      return {ncclFloat64, 8, op};
    default:
      break;
    }
  }
  throw Error("cannot take the {} of {} over NCCL", sum ? "sum" : "maximum",
              fb::EnumNameDType(reduction.dtype));
}

std::string nameMember(std::string_view group, unsigned rank, unsigned size) {
  return fmt::format("rank {} of {} in NCCL group '{}'", rank, size, group);
}

/// Rank 0 makes the group's id, and the others read it from the store.
ncclUniqueId shareId(Store &store, std::string_view group, unsigned rank) {
  std::string key = fmt::format("{}.nccl", group);
  ncclUniqueId id{};
  if (rank == 0) {
    if (ncclResult_t result = nccl().getUniqueId(&id); isFailure(result))
      throw Error("cannot open NCCL group '{}': {}", group, describe(result));
    store.set(key, {id.internal, sizeof id.internal});
    return id;
  }
  std::string value =
      within(fmt::format("rank 0 of NCCL group '{}' did not join", group),
             [&] { return store.get(key); });
  if (value.size() != sizeof id.internal)
    throw Error("the store's '{}' is no NCCL id: it has {} bytes, not {}", key,
                value.size(), sizeof id.internal);
  std::ranges::copy(value, id.internal);
  return id;
}

class NcclCommunicator final : public Communicator {
public:
  NcclCommunicator(std::shared_ptr<Context> shared, Membership place,
                   const std::optional<ncclUniqueId> &id)
      : context(std::move(shared)), groups(context->ncclGroups()),
        member(std::move(place)) {
    id ? groups.join(member, *id) : groups.borrow(member);
  }
  ~NcclCommunicator() override { groups.leave(member); }

  unsigned rank() const override { return member.rank; }
  unsigned size() const override { return member.size; }

  void allReduce(std::span<const Transfer> transfers, Reduction reduction,
                 fb::Stream stream) override {
    Arithmetic math = translate(reduction);
    issue("all-reduce", transfers, stream, [&](Transfer each, CUstream queue) {
      return api.allReduce(each.source, each.result, math.count(each),
                           math.type, math.op, member.comm, queue);
    });
  }

  void reduceScatter(Transfer transfer, Reduction reduction,
                     fb::Stream stream) override {
    Arithmetic math = translate(reduction);
    issue("reduce-scatter", transfer, stream, [&](CUstream queue) {
      return api.reduceScatter(transfer.source, transfer.result,
                               math.count(transfer), math.type, math.op,
                               member.comm, queue);
    });
  }

  void allGather(Transfer transfer, fb::Stream stream) override {
    issue("all-gather", transfer, stream, [&](CUstream queue) {
      return api.allGather(transfer.source, transfer.result, transfer.bytes,
                           ncclUint8, member.comm, queue);
    });
  }

  void allToAll(Transfer transfer, fb::Stream stream) override {
    issue("all-to-all", transfer, stream, [&](CUstream queue) {
      return api.allToAll(transfer.source, transfer.result, transfer.bytes,
                          ncclUint8, member.comm, queue);
    });
  }

  void allToAllUneven(std::span<const Messages> parts,
                      fb::Stream stream) override {
    checkNotAborted();
    groups.issue(member, "all-to-all", stream, [&](CUstream queue) {
      ncclResult_t result = ncclSuccess;
      for (unsigned peer = 0; peer < size() && !isFailure(result); ++peer) {
        auto [out, in] = parts[peer];
        if (!out.empty())
          result = api.send(out.data(), out.size(), ncclUint8, peer,
                            member.comm, queue);
        if (!in.empty() && !isFailure(result))
          result = api.recv(in.data(), in.size(), ncclUint8, peer, member.comm,
                            queue);
      }
      return result;
    });
  }

  void broadcast(Transfer transfer, unsigned root, fb::Stream stream) override {
    checkRank(root);
    issue("broadcast", transfer, stream, [&](CUstream queue) {
      return api.broadcast(transfer.source, transfer.result, transfer.bytes,
                           ncclUint8, root, member.comm, queue);
    });
  }

  void send(Transfer transfer, unsigned peer, fb::Stream stream) override {
    checkPeer(peer);
    issue("send", transfer, stream, [&](CUstream queue) {
      return api.send(transfer.source, transfer.bytes, ncclUint8, peer,
                      member.comm, queue);
    });
  }

  void recv(Transfer transfer, unsigned peer, fb::Stream stream) override {
    checkPeer(peer);
    issue("receive", transfer, stream, [&](CUstream queue) {
      return api.recv(transfer.result, transfer.bytes, ncclUint8, peer,
                      member.comm, queue);
    });
  }

  void poll() override {
    checkNotAborted();
    groups.poll();
  }

  void abort(std::string_view reason) noexcept override {
    if (!member.failure)
      groups.abort(member.name + " aborted: " + std::string(reason));
  }

private:
  /// Makes `call` for each transfer, as one operation. Every member skips the
  /// same empty ones, whose addresses mean nothing.
  template <typename Call>
  void issue(std::string_view what, std::span<const Transfer> transfers,
             fb::Stream stream, const Call &call) {
    checkNotAborted();
    if (std::ranges::none_of(transfers, &Transfer::bytes))
      return;
    groups.issue(member, what, stream, [&](CUstream queue) {
      for (const Transfer &transfer : transfers)
        if (transfer.bytes != 0)
          if (ncclResult_t result = call(transfer, queue); isFailure(result))
            return result;
      return ncclSuccess;
    });
  }

  template <typename Call>
  void issue(std::string_view what, Transfer transfer, fb::Stream stream,
             const Call &call) {
    issue(what, std::span(&transfer, 1), stream,
          [&](Transfer, CUstream queue) { return call(queue); });
  }

  void checkNotAborted() const {
    if (member.failure)
      throw Error("{}", *member.failure);
  }

  void checkRank(unsigned other) const {
    if (other >= member.size)
      throw Error("{} cannot reach a rank {}", member.name, other);
  }

  void checkPeer(unsigned peer) const {
    checkRank(peer);
    if (peer == member.rank)
      throw Error("{} cannot be its own peer", member.name);
  }

  const Nccl &api = nccl();
  std::shared_ptr<Context> context;
  NcclGroups &groups;
  Membership member;
};

} // namespace
} // namespace fp8::rt::cuda

std::unique_ptr<fp8::rt::Communicator> fp8::rt::createNcclCommunicator(
    Device &device, Store &store, std::string_view name, unsigned rank,
    unsigned size, std::chrono::milliseconds timeout) {
  auto *cudaDevice = dynamic_cast<cuda::CudaDevice *>(&device);
  if (!cudaDevice)
    throw Error("NCCL group '{}' needs a CUDA device", name);
  return createNcclCommunicator(cudaDevice->context, store, name, rank, size,
                                timeout);
}

std::unique_ptr<fp8::rt::Communicator>
fp8::rt::createNcclCommunicator(const std::shared_ptr<Accelerator> &gpu,
                                Store &store, std::string_view name,
                                unsigned rank, unsigned size,
                                std::chrono::milliseconds timeout) {
  if (rank >= size)
    throw Error("NCCL group '{}' has {} ranks, so no rank {}", name, size,
                rank);
  // A missing library is reported before any wait for a peer.
  cuda::nccl();
  return std::make_unique<cuda::NcclCommunicator>(
      std::static_pointer_cast<cuda::Context>(gpu),
      cuda::Membership{cuda::nameMember(name, rank, size), rank, size, timeout},
      cuda::shareId(store, name, rank));
}

std::unique_ptr<fp8::rt::Communicator> fp8::rt::borrowNcclCommunicator(
    const std::shared_ptr<Accelerator> &gpu, void **comm, std::string_view name,
    unsigned rank, unsigned size, std::chrono::milliseconds timeout) {
  return std::make_unique<cuda::NcclCommunicator>(
      std::static_pointer_cast<cuda::Context>(gpu),
      cuda::Membership{cuda::nameMember(name, rank, size), rank, size, timeout,
                       comm},
      std::nullopt);
}
