//===- Strings.h - Gathering messages of any length -------------*- C++ -*-===//

#ifndef FP8RT_COMM_STRINGS_H
#define FP8RT_COMM_STRINGS_H

#include "comm/Communicator.h"

#include <algorithm>
#include <string>
#include <vector>

namespace fp8::rt {

/// Every member's bytes. The communicator works on host memory.
inline std::vector<std::string> gatherStrings(Communicator &links,
                                              std::string_view ours) {
  uint64_t size = ours.size();
  std::vector<uint64_t> sizes(links.size());
  links.allGather({&size, sizes.data(), sizeof size}, fb::Stream::Compute);

  std::vector<std::string> all(links.size());
  std::vector<Messages> messages(links.size());
  for (unsigned member = 0; member < links.size(); ++member) {
    all[member].resize(sizes[member]);
    messages[member] = {std::as_bytes(std::span(ours)),
                        std::as_writable_bytes(std::span(all[member]))};
  }
  links.allToAllUneven(messages, fb::Stream::Compute);
  return all;
}

} // namespace fp8::rt

#endif // FP8RT_COMM_STRINGS_H
