// What handles and expressions mean.
#include <doctest/doctest.h>

#include <tinygrad.hpp>
#include <vector>

using namespace tinygrad;

TEST_CASE("assign reaches every copy of a handle, but no earlier expression") {
  const Tensor<float, 3> a{1, 2, 3};
  Tensor copy = a;
  const auto earlier = a * 10;
  copy += 1;
  CHECK(a.to_vector() == std::vector<float>{2, 3, 4});
  CHECK(earlier.to_vector() == std::vector<float>{10, 20, 30});
}
