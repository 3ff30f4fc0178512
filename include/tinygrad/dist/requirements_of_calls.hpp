// What the public functions for several ranks check before they exchange anything.
#pragma once

#include <string>

#include "tinygrad/dist/mpi/mpi_session.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad::detail {

inline void require_root(const char* operation, int root) {
  if (root < 0 || root >= ranks().count)
    fail(operation, "the root must be a rank from 0 to ", ranks().count - 1, ", got ", root);
}

/// Without it each rank would go on alone, and seem to work.
inline void require_world(const char* operation) {
  if (!MpiSession::is_open()) fail(operation, "needs a dist::World");
}

inline void require_whole(const char* operation, const std::string& name, const Ref<Cell>& cell, const char* remedy) {
  if (cell->shard) fail(operation, "each rank has another part of ", name, "; ", remedy);
}

}  // namespace tinygrad::detail
