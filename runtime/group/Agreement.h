//===- Agreement.h - Ranks compare their calls before data moves -*- C++ -*-==//

#ifndef FP8RT_GROUP_AGREEMENT_H
#define FP8RT_GROUP_AGREEMENT_H

#include "comm/Communicator.h"
#include "group/Request.h"

#include <variant>

namespace fp8::rt {

/// What a rank asks for, or why its arguments are bad.
using Proposal = std::variant<Request, std::string>;

/// Why the proposals of `host`'s members make no collective, if they do not.
/// All members call this, and get the same answer.
std::optional<std::string> findDisagreement(Communicator &host,
                                            const Proposal &ours);

} // namespace fp8::rt

#endif // FP8RT_GROUP_AGREEMENT_H
