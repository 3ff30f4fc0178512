#include "../../examples/support/batches.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

using examples::Batches;
using examples::image_pixels;

/// Item `i` has label `i`, and `i` in every pixel.
examples::Dataset numbered(int count) {
  examples::Dataset dataset;
  for (int item = 0; item < count; ++item) {
    dataset.labels.push_back(item);
    dataset.pixels.resize(dataset.size() * image_pixels, static_cast<std::uint8_t>(item));
  }
  return dataset;
}

std::vector<int> order_of(const Batches& batches) {
  std::vector<int> order;
  for (const examples::Batch& batch : batches) {
    for (std::size_t row = 0; row < batch.count; ++row) {
      CHECK(batch.images[row * image_pixels] * 255 == doctest::Approx(batch.labels[row]));
      order.push_back(batch.labels[row]);
    }
  }
  return order;
}

}  // namespace

TEST_CASE("only a short last batch is padded") {
  const examples::Dataset dataset = numbered(6);
  CHECK(Batches(dataset, 3).size() == 2);
  CHECK(Batches(dataset, 3)[1].labels == std::vector{3, 4, 5});

  const examples::Batch last = Batches(dataset, 4)[1];
  CHECK(last.count == 2);
  CHECK(last.labels == std::vector{4, 5, -100, -100});
  CHECK(last.images.size() == 4 * image_pixels);
  CHECK(last.images.back() == 0);
  CHECK(order_of(Batches(dataset, 4)) == dataset.labels);
  CHECK_THROWS_AS(Batches(dataset, 0), std::invalid_argument);
}

TEST_CASE("a shuffle visits every image once, in an order that follows from the generator") {
  const examples::Dataset dataset = numbered(50);
  std::mt19937_64 random(dataset.size());
  std::mt19937_64 twin = random;
  const std::vector<int> first = order_of(Batches(dataset, 8, random));
  CHECK(std::ranges::is_permutation(first, dataset.labels));
  CHECK(first != dataset.labels);
  CHECK(first == order_of(Batches(dataset, 8, twin)));
  CHECK(first != order_of(Batches(dataset, 8, random)));
}
