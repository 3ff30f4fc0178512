// NumPy's npy: a magic string, a version, a header that is a Python dict literal, then one array's bytes.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/atomic_save.hpp"
#include "tinygrad/io/dtype_names.hpp"
#include "tinygrad/io/format.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/omissions.hpp"
#include "tinygrad/io/scanner.hpp"
#include "tinygrad/io/source.hpp"
#include "tinygrad/io/stored_array.hpp"

namespace tinygrad::detail::io {
namespace npy {

struct Header {
  std::string descr;  ///< byte order, kind and size, as in "<f4"
  Order order = Order::row_major;
  Vector<i64> shape;
  bool has_fields = false;  ///< the elements are structures, and the rest of the header was not read
  u64 data_offset = 0;
};

inline std::string read_string(Scanner& scanner) {
  const char quote = scanner.next_is("\"") ? '"' : '\'';
  scanner.expect({&quote, 1});
  std::string text;
  for (;;) {
    const char c = scanner.take("a closing quote");
    if (c == quote) return text;
    text += c;
  }
}

/// Tells after an item whether another follows. Python allows a comma after the last.
inline bool next(Scanner& scanner, std::string_view closer) {
  if (scanner.accept(",")) return !scanner.accept(closer);
  scanner.expect(closer);
  return false;
}

inline Vector<i64> read_shape(Scanner& scanner) {
  Vector<i64> shape;
  scanner.expect("(");
  for (bool more = !scanner.accept(")"); more; more = next(scanner, ")")) {
    if (shape.size() == max_rank) fail(scanner.where(), "has more axes than the limit of ", max_rank);
    shape.push_back(scanner.whole_number());
    scanner.accept("L");  // Python 2's long integers
  }
  return shape;
}

inline Order read_order(Scanner& scanner) {
  if (scanner.accept("True")) return Order::column_major;
  if (scanner.accept("False")) return Order::row_major;
  scanner.expected("True or False");
}

inline Header parse_header(std::string_view text, std::string_view where) {
  Header header;
  NameIndex keys;
  Scanner scanner(text, where);
  scanner.expect("{");
  for (bool more = !scanner.accept("}"); more; more = next(scanner, "}")) {
    const std::string key = read_string(scanner);
    keys.add(key, where);
    scanner.expect(":");
    if (key == "descr") {
      header.has_fields = scanner.next_is("[");
      if (header.has_fields) return header;
      header.descr = read_string(scanner);
    } else if (key == "fortran_order") {
      header.order = read_order(scanner);
    } else if (key == "shape") {
      header.shape = read_shape(scanner);
    } else {
      fail(where, "the header has the unknown key ", in_quotes(key));
    }
  }
  scanner.expect_end();
  for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
    if (!keys.find(key)) fail(where, "the header has no ", key);
  }
  return header;
}

inline Header read_header(const Source& file, std::string_view where) {
  const Bytes head = file.head();
  expect_format(head.view(), npy_format, npy_format, where);
  Cursor cursor(head.view(), where, "the header");
  cursor.skip(npy_magic.size());
  const u64 major_version = cursor.number(1);
  const u64 minor_version = cursor.number(1);
  if (major_version < 1 || major_version > 3 || minor_version != 0) {
    fail(where, "has the unknown npy version ", major_version, '.', minor_version);
  }
  const u64 length = cursor.number(major_version == 1 ? 2 : 4);
  if (length > max_header_bytes) fail(where, "the header claims ", length, " bytes; the limit is ", max_header_bytes);
  const u64 offset = head.size - cursor.rest().size();
  Header header = parse_header(file.read_claimed(offset, length, where, "the header").view(), where);
  header.data_offset = offset + length;
  return header;
}

inline std::string_view kind_and_size(const Header& header) {
  const bool has_byte_order = header.descr.find_first_of("<>|=") == 0;
  return std::string_view(header.descr).substr(has_byte_order ? 1 : 0);
}

/// Nothing if no tensor has the elements' type.
inline Optional<DType> dtype_of(const Header& header) { return dtype_named(&DTypeNames::npy, kind_and_size(header)); }

/// For a header that has no `dtype_of`.
inline std::string why_unreadable(const Header& header) {
  if (header.has_fields) return "has an unsupported element type: a structure of fields";
  const std::string_view kind = kind_and_size(header).substr(0, 1);
  if (kind == "U" || kind == "S") return unsupported_type(header.descr, "strings");
  if (kind == "M" || kind == "m") return unsupported_type(header.descr, "dates or durations");
  if (kind == "O") return unsupported_type(header.descr, "Python objects");
  return unsupported_type(header.descr, kind == "c" ? "complex numbers" : "");
}

/// Like NumPy, this ignores whatever follows the elements.
inline Array read_elements(const Source& file, const Header& header, std::string_view where) {
  const Optional<DType> dtype = dtype_of(header);
  if (!dtype) fail(where, why_unreadable(header));
  const u64 count = checked_byte_count(*dtype, header.shape, where);
  const StoredArray stored{
      .dtype = *dtype,
      .shape = header.shape,
      .strides = dense_strides(header.shape, header.order),
      .bytes = file.read_claimed(header.data_offset, count, where, "the array"),
      .is_big_endian = header.descr.starts_with('>'),
  };
  return to_array("", stored, where);
}

/// Everything that comes before the elements, in version 1.0: its header has room for any shape within `max_rank`.
inline std::string preamble(const Array& array, std::string_view where) {
  const std::string_view type = name_in(&DTypeNames::npy, array.dtype);
  if (type.empty()) fail(where, "npy cannot hold ", array.dtype, "; convert to float32 or use safetensors");
  const char byte_order = bytes_of(array.dtype) == 1 ? '|' : '<';
  const std::string extents = comma_separated(array.shape) + (array.shape.size() == 1 ? "," : "");
  std::string header =
      text_of("{'descr': '", byte_order, type, "', 'fortran_order': False, 'shape': (", extents, "), }");

  std::string start = text_of(npy_magic, '\1', '\0');
  constexpr int length_bytes = 2;
  constexpr u64 data_alignment = 64;
  header += '\n';
  const u64 excess = (start.size() + length_bytes + header.size()) % data_alignment;
  header.insert(header.size() - 1, (data_alignment - excess) % data_alignment, ' ');
  append_little_endian(start, header.size(), length_bytes);
  return start + header;
}

}  // namespace npy

/// The array has no name, and may share the bytes of a `file` that is in memory.
inline Array read_npy(const Source& file, std::string_view where) {
  return npy::read_elements(file, npy::read_header(file, where), where);
}

inline void write_npy(const std::string& path, const Array& array) {
  const std::string_view elements = checked_bytes(array, path);
  const std::string preamble = npy::preamble(array, path);
  const std::string_view parts[] = {preamble, elements};
  save_atomically(path, parts);
}

}  // namespace tinygrad::detail::io
