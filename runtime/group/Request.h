//===- Request.h - One rank's part in a collective --------------*- C++ -*-===//

#ifndef FP8RT_GROUP_REQUEST_H
#define FP8RT_GROUP_REQUEST_H

#include "group/Codec.h"

#include <optional>
#include <string>
#include <vector>

namespace fp8::rt {

/// Takes a call's arguments one by one, and throws Error at a bad one. Every
/// kind of collective ends up as what goes to each rank, and what comes from
/// it.
class Request {
public:
  using Buffers = std::span<const fp8rt_buffer>;
  using Pieces = std::vector<Values>;

  Request(fp8rt_collective kind, unsigned ranks,
          const fp8rt_collective_options &options);

  // Each gives a piece for each rank. `role` names the buffers in errors.

  /// The whole buffer, for all.
  Pieces repeat(const fp8rt_buffer &buffer, std::string_view role);
  /// A buffer for each.
  Pieces list(Buffers buffers, std::string_view role);
  /// The same, or equal pieces of one buffer.
  Pieces listOrCut(Buffers buffers, std::string_view role);
  /// Runs of rows; equal ones if there are no `splits`.
  Pieces split(const fp8rt_buffer &buffer, std::span<const int64_t> splits,
               std::string_view role);

  // After the buffers.
  void setRoot(unsigned rank);
  void setReduction(fp8rt_reduction how);

  /// The type that travels: the wire's, or the buffers' own.
  fp8rt_dtype wireType() const;

  /// In words, all that ranks must agree on but sizes.
  std::string signature() const;

  const fp8rt_collective kind;
  const unsigned ranks;
  const fp8rt_collective_options options;
  /// By rank.
  Pieces sent, received;
  fp8rt_dtype dtype = FP8RT_F32;
  /// Nothing for the host's memory.
  std::optional<unsigned> gpu;
  std::optional<unsigned> root;
  std::optional<fp8rt_reduction> reduction;

private:
  Values take(const fp8rt_buffer &buffer, std::string_view role);

  bool hasBuffer = false;
};

/// `count` elements of `values` from `first` on, or as many as there are.
Values clip(Values values, size_t first, size_t count);

} // namespace fp8::rt

#endif // FP8RT_GROUP_REQUEST_H
