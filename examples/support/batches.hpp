// Cuts a data set into batches of one fixed size, as static shapes need.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "idx.hpp"

namespace examples {

/// The label that cross-entropy ignores, and that no prediction equals.
inline constexpr int padding_label = -100;

struct Batch {
  std::vector<float> images;  ///< [batch size][28][28], from 0 to 1
  std::vector<int> labels;    ///< [batch size]
  std::size_t count = 0;      ///< how many are real; the rest are black, with `padding_label`
};

/// One pass over a data set, which must outlive it. Each batch is made when it is reached.
class Batches {
 public:
  /// In the data set's order.
  Batches(const Dataset& dataset, std::size_t batch_size)
      : dataset_(&dataset), batch_size_(batch_size), order_(dataset.size()) {
    if (batch_size == 0) throw std::invalid_argument("a batch needs room for at least one image");
    std::iota(order_.begin(), order_.end(), std::size_t{0});
  }

  /// Shuffled. Pass the same generator for every epoch, and each gets an order of its own.
  Batches(const Dataset& dataset, std::size_t batch_size, std::mt19937_64& random) : Batches(dataset, batch_size) {
    std::shuffle(order_.begin(), order_.end(), random);
  }

  [[nodiscard]] std::size_t size() const { return (order_.size() + batch_size_ - 1) / batch_size_; }

  [[nodiscard]] Batch operator[](std::size_t index) const {
    const std::size_t first = index * batch_size_;
    Batch batch{.images = std::vector<float>(batch_size_ * image_pixels),
                .labels = std::vector<int>(batch_size_, padding_label),
                .count = std::min(batch_size_, order_.size() - first)};
    for (std::size_t row = 0; row < batch.count; ++row) {
      const std::size_t item = order_[first + row];
      const std::uint8_t* pixels = &dataset_->pixels[item * image_pixels];
      std::transform(pixels, pixels + image_pixels, &batch.images[row * image_pixels], brightness);
      batch.labels[row] = dataset_->labels[item];
    }
    return batch;
  }

  struct Iterator {
    const Batches* batches;
    std::size_t index;

    Batch operator*() const { return (*batches)[index]; }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };

  [[nodiscard]] Iterator begin() const { return {this, 0}; }
  [[nodiscard]] Iterator end() const { return {this, size()}; }

 private:
  static constexpr auto brightness = [](std::uint8_t pixel) { return static_cast<float>(pixel) / 255; };

  const Dataset* dataset_;
  std::size_t batch_size_;
  std::vector<std::size_t> order_;
};

}  // namespace examples
