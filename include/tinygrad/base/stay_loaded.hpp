// Keeps each shared library that includes this header in memory until the process ends, whatever `dlclose` says.
//
// Its code is needed after its last call returns: workers wait in it, threads run its destructors when they end,
// drivers call back into it, and every tensor that it made is freed by it. Stopping the workers would mend only one.
#pragma once

#include "tinygrad/base/dynamic_loader.hpp"

namespace tinygrad::detail {

/// False if `address` lies in the program itself, which is never unloaded.
inline bool keep_library_loaded(const void* address) noexcept {
  Dl_info library{};
  if (::dladdr(address, &library) == 0 || library.dli_fname == nullptr) return false;
  return static_cast<bool>(LibraryHandle(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE));
}

/// Hidden, so that each library has its own. It is set at loading: the first use may be a destructor under `dlclose`,
/// when it is too late to refuse.
__attribute__((visibility("hidden"))) inline const bool stays_loaded = keep_library_loaded(&stays_loaded);

}  // namespace tinygrad::detail
