// The job that the tests run in. Every rank runs every test.
#pragma once

#include <tinygrad/distributed.hpp>

#include "support/tensors.hpp"

namespace tests {

inline const tinygrad::dist::World& world() {
  static const tinygrad::dist::World only;
  return only;
}

inline void check_same_bits_on_all_ranks(const tinygrad::AnyTensor& x) {
  using namespace tinygrad::detail;
  check_same(tensor_of<tinygrad::AnyTensor>(ops::broadcast(detach(var_of(x)), 0, "a test")), x);
}

}  // namespace tests
