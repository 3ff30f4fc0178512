// Safetensors: eight bytes that give a header's length, the header in JSON, then every tensor's bytes with no gaps.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/atomic_save.hpp"
#include "tinygrad/io/deferred.hpp"
#include "tinygrad/io/dtype_names.hpp"
#include "tinygrad/io/format.hpp"
#include "tinygrad/io/json.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/omissions.hpp"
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
  Range range;
  StoredArray layout = {};      ///< without its bytes
  std::string unreadable = {};  ///< why it is left out, if it is
};

inline Vector<i64> read_numbers(Scanner& scanner) {
  Vector<i64> numbers;
  for (bool more = json::open(scanner, "[", "]"); more; more = json::next(scanner, "]")) {
    if (numbers.size() == max_rank) fail(scanner.where(), "has more axes than the limit of ", max_rank);
    numbers.push_back(scanner.whole_number());
  }
  return numbers;
}

inline Entry read_entry(Scanner& scanner, const std::string& name, u64 data_size) {
  const std::string where = inside(scanner.where(), "tensor", name);
  std::string type;
  Vector<i64> shape;
  Vector<i64> offsets;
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

  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(where, "data_offsets needs a beginning and an end, got [", comma_separated(offsets), "]");
  }
  const Range range{static_cast<u64>(offsets[0]), static_cast<u64>(offsets[1])};
  const Float8* float8 = float8_named(type);
  const Optional<DType> dtype = float8 != nullptr ? DType::u8 : dtype_named(&DTypeNames::safetensors, type);
  const u64 covered = range.end - range.begin;
  const u64 needed = dtype ? checked_byte_count(*dtype, shape, where) : covered;
  if (needed != covered) {
    fail(where, float8 != nullptr ? "float8" : text_of(*dtype), " of shape (", comma_separated(shape), ") needs ",
         needed, " bytes, but its offsets cover ", covered);
  }
  if (range.end > data_size) {
    fail(scanner.where(), "is cut off: tensor ", in_quotes(name), " ends ", range.end - data_size,
         " bytes beyond the end of the file");
  }
  if (!dtype) return {name, range, {}, unsupported_type(type, type == "C64" ? "complex numbers" : "")};
  return {name, range, {*dtype, shape, dense_strides(shape, Order::row_major), {}, false, float8}};
}

/// The format forbids overlaps and gaps, and either is a sign of damage.
inline void check_coverage(const Vector<Entry>& entries, u64 data_size, std::string_view where) {
  Vector<const Entry*> in_order(entries.size());
  for (int i = 0; i < entries.size(); ++i) in_order[i] = &entries[i];
  sort(in_order, [](const Entry* a, const Entry* b) {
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

inline Vector<Entry> read_entries(std::string_view header, u64 data_size, std::string_view where) {
  if (!is_utf8(header)) fail(where, "the header is not valid UTF-8");
  Vector<Entry> entries;
  NameIndex names;
  Scanner scanner(header, where);
  for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
    const std::string name = json::read_key(scanner);
    if (name == metadata_key) {
      json::skip_value(scanner, 2);
    } else {
      names.add(name, where);
      entries.push_back(read_entry(scanner, name, data_size));
    }
  }
  scanner.expect_end();
  check_coverage(entries, data_size, where);
  return entries;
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

/// In the header's order. Arrays share the bytes of a `file` in memory wherever those are aligned. The reads from an
/// open file are deferred if it has more than `read_at_once` bytes.
inline Contents read_safetensors(const Source& file, std::string_view where, u64 read_at_once = most_read_at_once) {
  const Bytes head = file.head();
  expect_format(head.view(), safetensors_format, safetensors_format, where);
  const u64 length = Cursor(head.view(), where, "the header").number(8);
  if (length > max_header_bytes) fail(where, "the header claims ", length, " bytes; the limit is ", max_header_bytes);
  const Bytes header = file.read_claimed(8, length, where, "the header");
  const u64 data_offset = 8 + length;
  const bool defers = !file.is_in_memory() && file.size() > read_at_once;

  Contents contents;
  for (safetensors::Entry& entry : safetensors::read_entries(header.view(), file.size() - data_offset, where)) {
    const u64 offset = data_offset + entry.range.begin;
    if (!entry.unreadable.empty()) {
      contents.omissions.push_back({entry.name, entry.unreadable});
    } else if (defers) {
      contents.arrays.push_back(deferred_array(entry.name, entry.layout, file, offset, where));
    } else {
      entry.layout.bytes = file.read(offset, entry.range.end - entry.range.begin);
      contents.arrays.push_back(to_array(entry.name, std::exchange(entry.layout, {}), where));
    }
  }
  return contents;
}

/// `save` takes what `save_atomically` does.
template <class Save = decltype(&save_atomically)>
void write_safetensors(const std::string& path, Span<const Array> arrays, Save save = &save_atomically) {
  NameIndex names;
  for (const Array& array : arrays) {
    safetensors::require_name(array.name, path);
    names.add(array.name, path);
  }

  // With the widest elements first, every tensor is aligned and there are no gaps.
  Vector<std::string_view> parts(1);  // the header's place
  Vector<safetensors::Range> ranges(arrays.size());
  u64 offset = 0;
  for (int width = 8; width > 0; width /= 2) {
    for (int i = 0; i < arrays.size(); ++i) {
      if (bytes_of(arrays[i].dtype) != width) continue;
      parts.push_back(checked_bytes(arrays[i], inside(path, "tensor", arrays[i].name)));
      ranges[i] = {offset, offset + parts.back().size()};
      offset = ranges[i].end;
    }
  }

  // Hugging Face's loaders ask which framework's conventions the weights follow.
  std::string header = R"({"__metadata__":{"format":"pt"})";
  for (int i = 0; i < arrays.size(); ++i) header += ',' + safetensors::entry_text(arrays[i], ranges[i]);
  header += '}';
  constexpr u64 data_alignment = 64;
  while ((8 + header.size()) % data_alignment != 0) header += ' ';
  if (header.size() > max_header_bytes) {
    fail(path, "the header would take ", header.size(), " bytes; the limit is ", max_header_bytes);
  }

  std::string start;
  append_little_endian(start, header.size(), 8);
  start += header;
  parts[0] = start;
  save(path, parts);
}

}  // namespace tinygrad::detail::io
