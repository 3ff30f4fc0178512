// Safetensors: eight bytes that give a header's length, the header in JSON, then every tensor's bytes with no gaps.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/io/atomic_save.hpp"
#include "tinygrad/io/dtype_names.hpp"
#include "tinygrad/io/format.hpp"
#include "tinygrad/io/json.hpp"
#include "tinygrad/io/mapping.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/stored_array.hpp"

namespace tinygrad::detail::io {
namespace safetensors {

inline constexpr std::string_view metadata_key = "__metadata__";

/// A tensor's place among the bytes that follow the header.
struct Range {
  u64 begin = 0;
  u64 end = 0;
};

struct Entry {
  std::string name;
  StoredArray stored;
  Range range;
};

inline std::vector<i64> read_numbers(Scanner& scanner) {
  std::vector<i64> numbers;
  for (bool more = json::open(scanner, "[", "]"); more; more = json::next(scanner, "]")) {
    if (numbers.size() == max_rank) fail(scanner.where(), "has more axes than the limit of ", max_rank);
    numbers.push_back(scanner.whole_number());
  }
  return numbers;
}

inline Entry read_entry(Scanner& scanner, const std::string& name, const Bytes& data) {
  const std::string where = inside(scanner.where(), "tensor", name);
  std::string type;
  std::vector<i64> shape;
  std::vector<i64> offsets;
  NameIndex fields;
  for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
    const std::string field = json::read_key(scanner);
    fields.add(field, where);
    if (field == "dtype") {
      type = json::read_string(scanner);
    } else if (field == "shape") {
      shape = read_numbers(scanner);
    } else if (field == "data_offsets") {
      offsets = read_numbers(scanner);
    } else {
      json::skip_value(scanner, 3);
    }
  }
  for (const std::string_view field : {"dtype", "shape", "data_offsets"}) {
    if (!fields.find(field)) fail(where, "has no ", field);
  }

  const std::optional<DType> dtype = dtype_named(&DTypeNames::safetensors, type);
  if (!dtype) fail(where, "has the unsupported element type ", in_quotes(type));
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(where, "data_offsets needs a beginning and an end, got [", comma_separated(offsets), "]");
  }
  const Range range{static_cast<u64>(offsets[0]), static_cast<u64>(offsets[1])};
  const u64 count = checked_byte_count(*dtype, shape, where);
  if (count != range.end - range.begin) {
    fail(where, *dtype, " of shape (", comma_separated(shape), ") needs ", count, " bytes, but its offsets cover ",
         range.end - range.begin);
  }
  if (range.end > data.size) {
    fail(scanner.where(), "is cut off: tensor ", in_quotes(name), " ends ", range.end - data.size,
         " bytes beyond the end of the file");
  }
  return {name, {*dtype, shape, dense_strides(shape, Order::row_major), data.slice(range.begin, count)}, range};
}

/// The format forbids overlaps and gaps, and either is a sign of damage.
inline void check_coverage(const std::vector<Entry>& entries, u64 data_size, std::string_view where) {
  std::vector<const Entry*> in_order(entries.size());
  for (u64 i = 0; i < entries.size(); ++i) in_order[i] = &entries[i];
  std::sort(in_order.begin(), in_order.end(), [](const Entry* a, const Entry* b) {
    return a->range.begin != b->range.begin ? a->range.begin < b->range.begin : a->range.end < b->range.end;
  });
  u64 covered = 0;
  for (const Entry* entry : in_order) {
    if (entry->range.begin != covered) {
      const std::string_view fault = entry->range.begin < covered ? "overlaps another" : "follows a gap";
      fail(inside(where, "tensor", entry->name), fault, ": it begins at ", entry->range.begin, ", not ", covered);
    }
    covered = entry->range.end;
  }
  if (covered != data_size) fail(where, "the last ", data_size - covered, " bytes belong to no tensor");
}

inline void require_name(std::string_view name, std::string_view where) {
  if (name == metadata_key || !is_utf8(name))
    fail(where, "cannot name a tensor ", in_quotes(name), ": a name must be UTF-8, and not __metadata__");
}

inline std::string entry_text(const Array& array, Range range) {
  const std::string_view type = name_in(&DTypeNames::safetensors, array.dtype);
  ensure(!type.empty(), "an array to be saved has no element type of a tensor");
  return text_of(json::string_literal(array.name), R"(:{"dtype":")", type, R"(","shape":[)",
                 comma_separated(array.shape), R"(],"data_offsets":[)", range.begin, ',', range.end, "]}");
}

}  // namespace safetensors

/// In the header's order. Arrays share the bytes of `file` wherever those are aligned.
inline std::vector<Array> read_safetensors(const Bytes& file, std::string_view where) {
  expect_format(file.view(), safetensors_format, safetensors_format, where);
  Cursor cursor(file.view(), where, "the header");
  const u64 length = cursor.number(8);
  if (length > max_header_bytes) fail(where, "the header claims ", length, " bytes; the limit is ", max_header_bytes);
  const std::string_view header = cursor.take(length);
  if (!is_utf8(header)) fail(where, "the header is not valid UTF-8");
  const Bytes data = file.slice(8 + length, cursor.rest().size());

  std::vector<safetensors::Entry> entries;
  NameIndex names;
  Scanner scanner(header, where);
  for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
    const std::string name = json::read_key(scanner);
    if (name == safetensors::metadata_key) {
      json::skip_value(scanner, 2);
    } else {
      names.add(name, where);
      entries.push_back(safetensors::read_entry(scanner, name, data));
    }
  }
  scanner.expect_end();
  safetensors::check_coverage(entries, data.size, where);

  std::vector<Array> arrays;
  arrays.reserve(entries.size());
  for (const safetensors::Entry& entry : entries) arrays.push_back(to_array(entry.name, entry.stored, where));
  return arrays;
}

inline std::vector<Array> read_safetensors(const std::string& path) { return read_safetensors(map_file(path), path); }

/// `save` takes what `save_atomically` does.
template <class Save = decltype(&save_atomically)>
void write_safetensors(const std::string& path, std::span<const Array> arrays, Save save = &save_atomically) {
  NameIndex names;
  for (const Array& array : arrays) {
    safetensors::require_name(array.name, path);
    names.add(array.name, path);
  }

  // With the widest elements first, every tensor is aligned and there are no gaps.
  std::vector<std::string_view> parts(1);  // the header's place
  std::vector<safetensors::Range> ranges(arrays.size());
  u64 offset = 0;
  for (int width = 8; width > 0; width /= 2) {
    for (u64 i = 0; i < arrays.size(); ++i) {
      if (bytes_of(arrays[i].dtype) != width) continue;
      parts.push_back(checked_bytes(arrays[i], inside(path, "tensor", arrays[i].name)));
      ranges[i] = {offset, offset + parts.back().size()};
      offset = ranges[i].end;
    }
  }

  // Hugging Face's loaders ask which framework's conventions the weights follow.
  std::string header = R"({"__metadata__":{"format":"pt"})";
  for (u64 i = 0; i < arrays.size(); ++i) header += ',' + safetensors::entry_text(arrays[i], ranges[i]);
  header += '}';
  constexpr u64 data_alignment = 64;
  while ((8 + header.size()) % data_alignment != 0) header += ' ';
  if (header.size() > max_header_bytes) {
    fail(path, "the header would take ", header.size(), " bytes; the limit is ", max_header_bytes);
  }

  std::string start;
  append_little_endian(start, header.size(), 8);
  start += header;
  parts.front() = start;
  save(path, parts);
}

}  // namespace tinygrad::detail::io
