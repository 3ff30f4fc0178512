// Loads MNIST and its look-alikes from IDX files: a type, big-endian extents, then the values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "gzip.hpp"

namespace examples {

inline constexpr std::size_t image_side = 28;
inline constexpr std::size_t image_pixels = image_side * image_side;
inline constexpr int class_count = 10;

struct Dataset {
  std::vector<std::uint8_t> pixels;  ///< [size][28][28]
  std::vector<int> labels;           ///< [size], from 0 to 9

  [[nodiscard]] std::size_t size() const { return labels.size(); }
};

/// An IDX file of unsigned bytes.
class IdxFile {
 public:
  IdxFile(std::string path, std::size_t rank) : path_(std::move(path)), bytes_(read_maybe_gzipped(path_)) {
    constexpr std::uint32_t unsigned_bytes = 0x0800;
    if (bytes_.empty()) refuse("the file is empty");
    if (word(0) != unsigned_bytes + rank) {
      refuse("wrong type: needs an IDX file of unsigned bytes with rank " + std::to_string(rank));
    }
    for (std::size_t axis = 0; axis < rank; ++axis) extents_.push_back(word(1 + axis));
  }

  [[nodiscard]] std::size_t extent(std::size_t axis) const { return extents_[axis]; }

  /// All items, of which there must be as many as the header says.
  [[nodiscard]] std::vector<std::uint8_t> values(std::size_t item_bytes) const {
    const std::size_t header_bytes = word_bytes * (1 + extents_.size());
    const std::size_t needed = extent(0) * item_bytes;
    const std::size_t present = bytes_.size() - header_bytes;
    if (present != needed) {
      refuse(std::string(present < needed ? "the file is cut off" : "the file is too long") + ": its header promises " +
             std::to_string(needed) + " bytes of data, and it holds " + std::to_string(present));
    }
    if (needed == 0) refuse("the file is empty: it holds no items");
    return {bytes_.data() + header_bytes, bytes_.data() + bytes_.size()};
  }

  [[noreturn]] void refuse(const std::string& cause) const { bad_file(path_, cause); }

 private:
  static constexpr std::size_t word_bytes = 4;

  [[nodiscard]] std::uint32_t word(std::size_t index) const {
    if (bytes_.size() < word_bytes * (index + 1)) refuse("the file is cut off inside its header");
    std::uint32_t value = 0;
    for (std::size_t byte = 0; byte < word_bytes; ++byte) value = value << 8 | bytes_[word_bytes * index + byte];
    return value;
  }

  std::string path_;
  std::vector<std::uint8_t> bytes_;
  std::vector<std::size_t> extents_;
};

/// Tries the spellings in use: "train-images" and "idx3" give train-images-idx3-ubyte, train-images.idx3-ubyte.gz...
inline std::string find_idx_file(const std::filesystem::path& folder, const std::string& stem,
                                 const std::string& kind) {
  for (const char* separator : {"-", "."}) {
    for (const char* ending : {"-ubyte", "-ubyte.gz"}) {
      const auto path = (folder / stem).concat(separator).concat(kind).concat(ending);
      std::error_code ignored;
      if (std::filesystem::is_regular_file(path, ignored)) return path;
    }
  }
  bad_file(folder / (stem + "-" + kind + "-ubyte"), "no such file, with or without .gz");
}

/// `split` is "train" or "t10k". Throws a `std::runtime_error` that names the file and what is wrong with it.
inline Dataset load_mnist(const std::filesystem::path& folder, const std::string& split) {
  const std::string images_path = find_idx_file(folder, split + "-images", "idx3");
  const IdxFile images(images_path, 3);
  if (images.extent(1) != image_side || images.extent(2) != image_side) {
    images.refuse("needs 28x28 images, got " + std::to_string(images.extent(1)) + "x" +
                  std::to_string(images.extent(2)));
  }
  Dataset dataset{.pixels = images.values(image_pixels), .labels = {}};

  const IdxFile labels(find_idx_file(folder, split + "-labels", "idx1"), 1);
  for (const int label : labels.values(1)) {
    if (label >= class_count) {
      labels.refuse("needs labels from 0 to 9, got " + std::to_string(label) + " at index " +
                    std::to_string(dataset.size()));
    }
    dataset.labels.push_back(label);
  }
  if (dataset.size() != images.extent(0)) {
    labels.refuse("holds " + std::to_string(dataset.size()) + " labels, but " + images_path + " holds " +
                  std::to_string(images.extent(0)) + " images");
  }
  return dataset;
}

}  // namespace examples
