// Reads a GGUF file: a header of settings and of tensors' descriptions, and then the tensors' bytes.
#pragma once

#include <bit>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/io/format.hpp"
#include "tinygrad/quant/gguf_metadata.hpp"
#include "tinygrad/quant/stored_blocks.hpp"

namespace tinygrad::detail::gguf {

inline constexpr u64 max_keys = 100'000;
inline constexpr u64 max_name_bytes = 65'535;  // as the format says of keys
inline constexpr u64 max_axes = 4;

/// By their numbers in a file. Those that ggml has withdrawn are here too, as old files have them.
inline constexpr std::string_view tensor_type_names[] = {
    "F32",        "F16",        "Q4_0",       "Q4_1",  "Q4_2",     "Q4_3",     "Q5_0",     "Q5_1",    "Q8_0",
    "Q8_1",       "Q2_K",       "Q3_K",       "Q4_K",  "Q5_K",     "Q6_K",     "Q8_K",     "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS",    "IQ1_S",      "IQ4_NL",     "IQ3_S", "IQ2_S",    "IQ4_XS",   "I8",       "I16",     "I32",
    "I64",        "F64",        "IQ1_M",      "BF16",  "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",
    "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4", "NVFP4",    "Q1_0"};

inline const quant::Encoding& encoding_numbered(u64 number, std::string_view where) {
  const bool is_known = number < std::size(tensor_type_names);
  const std::string name = is_known ? std::string(tensor_type_names[number]) : text_of("number ", number);
  for (const quant::Encoding& encoding : quant::encodings) {
    if (encoding.name == name) return encoding;
  }
  std::string readable;
  for (const quant::Encoding& encoding : quant::encodings)
    readable += text_of(readable.empty() ? "" : ", ", encoding.name);
  fail(where, "has the format ", name, ", which cannot be read; those that can are ", readable);
}

struct Contents {
  nn::GgufMetadata metadata;
  Vector<io::Array> arrays;
};

class Reader {
 public:
  static Contents read(const io::Bytes& file, std::string_view where) {
    io::expect_format(file.view(), io::gguf_format, io::gguf_format, where);
    return Reader(file, where).contents();
  }

 private:
  struct Description {
    std::string name;
    quant::StoredBlocks blocks;  ///< as yet without their bytes
    u64 offset;
    u64 size;
  };

  Reader(const io::Bytes& file, std::string_view where)
      : file_(file), where_(where), cursor_(file.view().substr(4), where, "the header") {}

  [[nodiscard]] u64 position() const { return file_.size - cursor_.rest().size(); }

  Contents contents() {
    require_known_version();
    const u64 tensors = count_of("tensors", io::max_arrays);
    const u64 keys = count_of("keys", max_keys);
    Contents found{{std::string(where_), read_values(keys)}, {}};
    if (found.metadata.get<u64>("split.count", 1) > 1)
      fail(where_, "is one part of a split model; join the parts with `llama-gguf-split --merge`");
    const auto alignment = found.metadata.get<std::uint32_t>("general.alignment", 32);
    if (!std::has_single_bit(alignment)) fail(where_, "has the alignment ", alignment, ", which is no power of two");

    Vector<Description> descriptions;
    for (u64 i = 0; i < tensors; ++i) descriptions.push_back(read_description());
    const u64 start = std::min((position() + alignment - 1) / alignment * alignment, file_.size);
    found.arrays = arrays_in(file_.slice(start, file_.size - start), descriptions);
    return found;
  }

  void require_known_version() {
    const u64 version = cursor_.number(4);
    if (version != 0 && version % 65536 == 0) fail(where_, "is a big-endian GGUF file; convert it to little-endian");
    if (version != 2 && version != 3) fail(where_, "has GGUF version ", version, ", but only 2 and 3 can be read");
  }

  u64 count_of(std::string_view what, u64 limit) {
    const u64 count = cursor_.number(8);
    if (count > limit) fail(where_, "has ", count, " ", what, "; the limit is ", limit);
    return count;
  }

  std::string read_name() {
    if (position() > io::max_header_bytes)
      fail(where_, "its header exceeds the limit of ", io::max_header_bytes, " bytes");
    return std::string(cursor_.take(count_of("bytes in a name", max_name_bytes)));
  }

  StoredValues read_values(u64 count) {
    StoredValues values;
    for (u64 i = 0; i < count; ++i) {
      const std::string key = read_name();
      const std::string where = io::inside(where_, "key", key);
      const ValueType type = read_type(cursor_, where);
      // A value is walked no further than the limit, however long it claims to be.
      const std::string_view room = cursor_.rest().substr(0, io::max_header_bytes);
      io::Cursor value(room, where,
                       room.size() < cursor_.rest().size() ? "within the header's limit, its value" : "its value");
      skip_value(value, type, where);
      const u64 size = room.size() - value.rest().size();
      if (!values.emplace(key, StoredValue{type, file_.slice(position(), size)}).second) fail(where, "occurs twice");
      cursor_.skip(size);
    }
    return values;
  }

  /// A file lists a tensor's axes from the innermost on.
  Description read_description() {
    const std::string name = read_name();
    const std::string where = io::inside(where_, "tensor", name);
    const u64 rank = cursor_.number(4);
    if (rank > max_axes) fail(where, "has ", rank, " axes; the limit is ", max_axes);
    Vector<i64> shape;
    for (u64 axis = 0; axis < rank; ++axis) shape.insert(0, static_cast<i64>(cursor_.number(8)));
    const quant::Encoding& encoding = encoding_numbered(cursor_.number(4), where);
    const quant::StoredBlocks blocks{encoding.format, shape, {}};
    const u64 elements = io::checked_byte_count(DType::f32, shape, where) / sizeof(float);
    if (blocks.columns() % encoding.block != 0)
      fail(where, "has rows of ", blocks.columns(), ", but ", encoding.name, " has blocks of ", encoding.block);
    return {name, blocks, cursor_.number(8),
            elements / static_cast<u64>(encoding.block) * static_cast<u64>(encoding.block_bytes)};
  }

  Vector<io::Array> arrays_in(const io::Bytes& data, Vector<Description>& descriptions) const {
    Vector<io::Array> arrays;
    HashSet<std::string> names;
    u64 total = 0;
    for (auto& [name, blocks, offset, size] : descriptions) {
      const std::string where = io::inside(where_, "tensor", name);
      if (!names.insert(name)) fail(where, "occurs twice");
      const u64 left = data.size - std::min(offset, data.size);
      if (size > left) io::fail_cut_off(where, "its data", size, left);
      // Otherwise a small file could ask for any amount of memory.
      total += size;
      if (total > data.size) fail(where, "shares its bytes with other tensors");
      blocks.bytes = data.slice(data.size - left, size);
      arrays.push_back(quant::deferred_array(name, blocks, where));
    }
    return arrays;
  }

  const io::Bytes& file_;
  std::string_view where_;
  io::Cursor cursor_;
};

}  // namespace tinygrad::detail::gguf
