//===- Listing.h - A program's steps as text --------------------*- C++ -*-===//

#ifndef FP8RT_PROGRAM_LISTING_H
#define FP8RT_PROGRAM_LISTING_H

#include "program_generated.h"

#include <string>

namespace fp8::rt {

/// Such as "copy 16 bytes".
std::string describe(const fb::Step &step, const fb::Program &program);

/// Lists each schedule's functions and steps. The program has been validated.
std::string listSteps(const fb::Program &program);

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_LISTING_H
