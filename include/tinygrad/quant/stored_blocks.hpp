// A tensor as a GGUF file holds it. It is decoded only if something asks for its elements, which a quantised layer
// never does.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/io/array.hpp"
#include "tinygrad/io/mapping.hpp"
#include "tinygrad/io/stored_array.hpp"
#include "tinygrad/quant/blocks.hpp"

namespace tinygrad::detail::quant {

struct StoredBlocks {
  nn::WeightFormat format;
  Vector<i64> shape;
  io::Bytes bytes;
  /// If above 0, each run of this many rows is stored with its two halves interleaved: 0, n/2, 1, n/2 + 1, ...
  i64 interleaved_rows = 0;

  [[nodiscard]] const Encoding& encoding() const { return encoding_of(format); }
  [[nodiscard]] i64 columns() const { return shape.empty() ? 1 : shape.back(); }
  [[nodiscard]] i64 row_bytes() const { return columns() / encoding().block * encoding().block_bytes; }
  [[nodiscard]] i64 rows() const { return bytes.size == 0 ? 0 : static_cast<i64>(bytes.size) / row_bytes(); }

  /// Calls `action` with each row's number and bytes. The file's pages are let go on the way, so that the weights are
  /// not in memory twice.
  void for_each_row(FunctionRef<void(i64 row, const std::byte*)> action) const {
    const i64 rows_per_piece = std::max<i64>((i64{4} << 20) / std::max<i64>(row_bytes(), 1), 1);
    for (i64 first = 0; first < rows(); first += rows_per_piece) {
      const i64 end = std::min(first + rows_per_piece, rows());
      for (i64 stored = first; stored < end; ++stored) action(row_at(stored), bytes.data.get() + stored * row_bytes());
      io::release_pages(bytes, static_cast<u64>(first * row_bytes()), static_cast<u64>((end - first) * row_bytes()));
    }
  }

 private:
  [[nodiscard]] i64 row_at(i64 stored) const {
    if (interleaved_rows == 0) return stored;
    const i64 within = stored % interleaved_rows;
    return stored - within + within % 2 * (interleaved_rows / 2) + within / 2;
  }
};

/// Writes the elements in row-major order, as the encoding's `dtype`.
inline void decode(const StoredBlocks& stored, char* elements) {
  const Encoding& encoding = stored.encoding();
  stored.for_each_row([&](i64 row, const std::byte* bytes) {
    char* const start = elements + row * stored.columns() * bytes_of(encoding.dtype);
    if (!encoding.is_quantized()) {
      std::memcpy(start, bytes, static_cast<std::size_t>(stored.row_bytes()));
      return;
    }
    Block block{};
    for (i64 column = 0; column < stored.columns(); column += encoding.block, bytes += encoding.block_bytes) {
      BlockReader::read(encoding.format, bytes, block);
      decode(encoding, block, reinterpret_cast<float*>(start) + column);
    }
  });
}

class DeferredBlocks final : public io::DeferredRead {
 public:
  DeferredBlocks(StoredBlocks blocks, io::Allocation destination)
      : blocks_(std::move(blocks)), destination_(std::move(destination)) {}

  void finish() override {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(is_decoded_, true)) decode(blocks_, destination_.start);
  }

  [[nodiscard]] const StoredBlocks* blocks() const override { return &blocks_; }

 private:
  StoredBlocks blocks_;
  io::Allocation destination_;  ///< which costs nothing until it is touched
  std::mutex mutex_;
  bool is_decoded_ = false;
};

inline io::Array deferred_array(const std::string& name, const StoredBlocks& stored, std::string_view where) {
  const DType dtype = stored.encoding().dtype;
  const u64 size = io::checked_byte_count(dtype, stored.shape, where);
  const io::Allocation memory =
      size < io::large_block_bytes ? io::allocate_bytes(size, where) : io::allocate_pages(size, where);
  return {name, dtype, stored.shape, memory.bytes.data, std::make_shared<DeferredBlocks>(stored, memory)};
}

}  // namespace tinygrad::detail::quant
