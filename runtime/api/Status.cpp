//===- Status.cpp - The C API of failures ---------------------------------===//

#include "api/Handles.h"

// NOLINTNEXTLINE(readability-identifier-naming): the C API names it.
struct fp8rt_error {
  std::string message;
};

/// Made ahead, since there may be no memory to make it when it is needed.
static fp8rt_error outOfMemory{"out of memory"};

static fp8rt_status describeCurrentFailure() {
  try {
    throw;
  } catch (const std::bad_alloc &) {
    return &outOfMemory;
  } catch (const std::exception &error) {
    return new fp8rt_error{error.what()};
  }
}

fp8rt_status fp8::rt::currentFailure() noexcept {
  try {
    return describeCurrentFailure();
  } catch (const std::bad_alloc &) {
    return &outOfMemory;
  }
}

const char *fp8rt_status_message(fp8rt_status status) {
  return status ? status->message.c_str() : "success";
}

void fp8rt_status_free(fp8rt_status status) {
  if (status != &outOfMemory)
    delete status;
}
