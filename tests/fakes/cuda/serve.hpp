// How an entry point of the fake runs: under the driver's lock, counted, and with a refusal as its status.
#pragma once

#include <cstdio>
#include <exception>
#include <new>

#include "driver.hpp"

namespace cuda_fake {

// Never destroyed, as a program's static objects may still call.
inline Driver& driver = *new Driver;

/// Runs the body of an entry point, and keeps the reason for a refusal for cuGetErrorString.
inline int serve(const std::function<void()>& body, const char* symbol = __builtin_FUNCTION()) {
  const std::lock_guard lock(driver.mutex);
  ++driver.counts[symbol];
  Refusal refusal;
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& thrown) {
    refusal = thrown;
  } catch (const std::bad_alloc&) {
    refusal = {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"};
  } catch (const std::exception& error) {
    refusal = {CUDA_ERROR_INVALID_VALUE, error.what()};
  }
  if (refusal.status != CUDA_ERROR_NOT_READY) ++driver.counts["refused"];
  std::snprintf(this_thread.last_reason, sizeof this_thread.last_reason, "%s", refusal.reason.c_str());
  return refusal.status;
}

}  // namespace cuda_fake
