//===- Gloo.h - Ranks as processes, over TCP --------------------*- C++ -*-===//

#ifndef FP8RT_COMM_GLOO_H
#define FP8RT_COMM_GLOO_H

#include "comm/HostCommunicator.h"
#include "comm/Store.h"

namespace fp8::rt {

/// Joins the group that meets under `name`; all members call this at the same
/// time. It listens on the network `interface`, or if that is empty, on the
/// address of the host's name. Its poll() throws once any peer has failed.
std::unique_ptr<Communicator>
createGlooCommunicator(Store &store, std::string_view name, Membership group,
                       const std::string &interface);

} // namespace fp8::rt

#endif // FP8RT_COMM_GLOO_H
