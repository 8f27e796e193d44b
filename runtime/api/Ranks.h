//===- Ranks.h - The C API's handles of ranks -------------------*- C++ -*-===//

#ifndef FP8RT_API_RANKS_H
#define FP8RT_API_RANKS_H

#include "group/Group.h"
#include "session/Session.h"

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct fp8rt_group : fp8::rt::Group {
  using Group::Group;
};

struct fp8rt_session : fp8::rt::Session {
  using Session::Session;
};
// NOLINTEND(readability-identifier-naming)

#endif // FP8RT_API_RANKS_H
