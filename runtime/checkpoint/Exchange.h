//===- Exchange.h - Brings each rank the boxes that it wants ----*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_EXCHANGE_H
#define FP8RT_CHECKPOINT_EXCHANGE_H

#include "checkpoint/Reader.h"
#include "checkpoint/Shard.h"
#include "comm/Communicator.h"

namespace fp8::rt::checkpoint {

/// Where stored elements go.
struct Sink {
  Array array;
  /// If there is one, it takes each slab, and writes the array itself.
  std::function<void(const Array &slab)> convert;
};

/// Of the ranks that want one box, each reads a share and sends it to the rest.
class Exchange {
public:
  Exchange(Reader &reader, fp8rt_exchange how) : reader(reader), how(how) {}

  /// `box` counts stored elements.
  void want(const std::string &tensor, const Box &box, Sink sink);
  /// What the other ranks need to know.
  std::string describe() const;

  /// Takes every rank's describe(), and tells the reader what to expect.
  void plan(std::span<const std::string> wants, unsigned rank);

  /// Follows the reader's check. Returns the bytes received.
  uint64_t run(Communicator &links) const;

private:
  struct Want {
    std::string tensor;
    Box box;

    auto operator<=>(const Want &) const = default;
    static auto fields(auto &self) { return std::tie(self.tensor, self.box); }
  };

  /// A slab of a box that we want.
  struct Delivery {
    const Want *want;
    Box box;
    unsigned sender;
    /// If we send it, all that want it.
    std::vector<unsigned> ranks;
  };

  fb::DType typeOf(const Want &want) const;
  Array findRoom(const Delivery &delivery) const;
  Array read(const Delivery &delivery) const;
  void store(const Delivery &delivery, const Array &slab) const;
  void runAlone() const;

  Reader &reader;
  fp8rt_exchange how;
  std::map<Want, std::vector<Sink>> sinks;
  /// What no other rank gets from us, or we from it.
  std::vector<Delivery> alone;
  /// By a number that all ranks share. A rank sends one slab in each at most.
  std::map<size_t, std::vector<Delivery>> rounds;
};

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_EXCHANGE_H
