// Where a value came from, in the user's words.
#pragma once

namespace tinygrad::detail {

struct Origin {
  const char* operation = "";  ///< lives as long as the process
  bool is_gradient = false;
};

}  // namespace tinygrad::detail
