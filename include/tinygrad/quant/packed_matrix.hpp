// A quantised matrix as three plain tensors. Sixteen rows lie side by side in the last axis of each, so that a vector
// has a row in each lane, and a product sums nothing across lanes. docs/quantized.md gives the layout.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "tinygrad/io/bytes.hpp"
#include "tinygrad/ir/block_product.hpp"
#include "tinygrad/quant/stored_blocks.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad::detail::quant {

struct PackedMatrix {
  Var codes;        ///< int32 (panel, group, word, row)
  Var scales;       ///< half (panel, block, factor, row)
  Var multipliers;  ///< int8 (panel, group, factor, row); without elements where a block is one group
};

/// The shapes of those three, which tell the formats apart.
struct PackedShapes {
  PackedShapes(const Encoding& encoding, i64 rows, i64 columns)
      : codes{ceil_div(rows, block_columns), columns / encoding.group, encoding.group * encoding.bits / 32,
              block_columns},
        scales{codes[0], columns / encoding.block, encoding.factors(), block_columns},
        multipliers(encoding.groups_per_block() > 1 ? codes.with(2, encoding.factors()) : Ints{0}) {}

  Ints codes;
  Ints scales;
  Ints multipliers;
};

/// Null if there is none.
inline const Encoding* encoding_with_shapes(const PackedMatrix& matrix, i64 rows, i64 columns) {
  if (matrix.codes.dtype() != DType::i32 || matrix.scales.dtype() != DType::f16) return nullptr;
  if (matrix.multipliers.dtype() != DType::i8) return nullptr;
  for (const Encoding& encoding : encodings) {
    if (!encoding.is_quantized() || columns % encoding.block != 0) continue;
    const PackedShapes shapes(encoding, rows, columns);
    const bool fits = shape_with_bounds(matrix.codes) == shapes.codes &&
                      shape_with_bounds(matrix.scales) == shapes.scales &&
                      shape_with_bounds(matrix.multipliers) == shapes.multipliers;
    if (fits) return &encoding;
  }
  return nullptr;
}

/// Zeros. Each token reads all the weights, which takes longer through small pages. Most matrices are smaller than a
/// huge page, so those that a thread makes one after another share a stretch of them.
inline io::Allocation allocate_weights(i64 bytes) {
  constexpr u64 stretch_bytes = u64{64} << 20;
  thread_local std::weak_ptr<const std::byte> last_stretch;
  thread_local u64 used = 0;
  const auto size = static_cast<u64>(round_up(std::max<i64>(bytes, 1), 64));
  if (size > stretch_bytes / 2) return io::allocate_pages(size, "weights");
  io::Bytes stretch{last_stretch.lock(), stretch_bytes};
  if (!stretch.data || used + size > stretch_bytes) {
    stretch = io::allocate_pages(stretch_bytes, "weights").bytes;
    last_stretch = stretch.data;
    used = 0;
  }
  const io::Bytes own = stretch.slice(std::exchange(used, used + size), size);
  return {const_cast<char*>(own.view().data()), own};
}

inline Var wrapped(DType dtype, const Ints& shape, const io::Allocation& memory) {
  return wrap_host(dtype, shape, memory.start, memory.bytes.data, true);
}

class MatrixPacker {
 public:
  MatrixPacker(const Encoding& encoding, i64 rows, i64 columns)
      : encoding_(encoding),
        shapes_(encoding, rows, columns),
        codes_(allocate_weights(shapes_.codes.product() * 4)),
        scales_(allocate_weights(shapes_.scales.product() * 2)),
        multipliers_(allocate_weights(shapes_.multipliers.product())) {}

  /// `fill` is called for each block of the row in turn.
  void add_row(i64 row, const auto& fill) const {
    const Encoding encoding = encoding_;  // The compiler can see that no store changes a copy.
    const i64 blocks = shapes_.scales[1];
    const auto start_in = [&](const Ints& shape) {
      return row / block_columns * shape.slice(1).product() + row % block_columns;
    };
    auto* codes = reinterpret_cast<std::uint32_t*>(codes_.start) + start_in(shapes_.codes);
    half* scales = reinterpret_cast<half*>(scales_.start) + start_in(shapes_.scales);
    const int multipliers_per_block =
        shapes_.multipliers.product() > 0 ? encoding.groups_per_block() * encoding.factors() : 0;
    char* multipliers = multipliers_.start + (multipliers_per_block > 0 ? start_in(shapes_.multipliers) : 0);
    Block block{};
    for (i64 position = 0; position < blocks; ++position) {
      fill(position, block);
      for (int first = 0; first < encoding.block; first += encoding.group)
        add_group(encoding, block.words + first / codes_per_word, codes);
      for (int i = 0; i < encoding.factors(); ++i) append(scales, block.factors[i]);
      for (int i = 0; i < multipliers_per_block; ++i) append(multipliers, static_cast<char>(block.multipliers[i]));
    }
  }

  [[nodiscard]] PackedMatrix finish() const {
    return {wrapped(DType::i32, shapes_.codes, codes_), wrapped(DType::f16, shapes_.scales, scales_),
            wrapped(DType::i8, shapes_.multipliers, multipliers_)};
  }

 private:
  /// To the row's next place in its panel.
  template <class T>
  static void append(T*& next, T value) {
    *next = value;
    next += block_columns;
  }

  /// Codes of 8 bits stay as they are. Of smaller ones, two words' low 4 bits share a word, and a last word has the
  /// rest.
  static void add_group(const Encoding& encoding, const std::uint32_t* words, std::uint32_t*& packed) {
    constexpr std::uint32_t low_bits = 0x0f0f0f0f;
    const int count = encoding.group / codes_per_word;
    if (encoding.bits == 8) {
      for (int i = 0; i < count; ++i) append(packed, words[i]);
      return;
    }
    for (int i = 0; i < count; i += 2) append(packed, (words[i] & low_bits) | (words[i + 1] & low_bits) << 4);
    if (encoding.bits == 4) return;
    std::uint32_t high_bits = 0;
    for (int i = 0; i < count; ++i) high_bits |= (words[i] >> 4 & low_bits) << i * (encoding.bits - 4);
    append(packed, high_bits);
  }

  const Encoding& encoding_;
  PackedShapes shapes_;
  io::Allocation codes_;
  io::Allocation scales_;
  io::Allocation multipliers_;
};

inline PackedMatrix packed(const StoredBlocks& stored) {
  const Encoding& encoding = stored.encoding();
  const MatrixPacker packer(encoding, stored.rows(), stored.columns());
  stored.for_each_row([&](i64 row, const std::byte* bytes) {
    packer.add_row(row, [&](i64 position, Block& block) {
      BlockReader::read(encoding.format, bytes + position * encoding.block_bytes, block);
    });
  });
  return packer.finish();
}

/// `weights` is a matrix of float32.
inline PackedMatrix quantized(const Var& weights, const Encoding& encoding) {
  const i64 rows = weights.shape()[0];
  const i64 columns = weights.shape()[1];
  if (!can_encode(encoding.format)) fail("quantize", "makes Q8_0 and Q4_0, but can only load ", encoding.name);
  if (columns % encoding.block != 0)
    fail("quantize", encoding.name, " needs rows of a multiple of ", encoding.block, " weights, got ", columns);
  const auto elements = std::static_pointer_cast<const float[]>(host_view(weights));
  const MatrixPacker packer(encoding, rows, columns);
  for (i64 row = 0; row < rows; ++row) {
    packer.add_row(row, [&](i64 position, Block& block) {
      encode(encoding, &elements[row * columns + position * encoding.block], block);
    });
  }
  return packer.finish();
}

}  // namespace tinygrad::detail::quant
