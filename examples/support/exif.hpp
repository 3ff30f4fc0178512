// Which way up a JPEG is. Cameras store pixels as the sensor lay, and stb_image does not read the note that says so.
#pragma once

#include <cstddef>
#include <string_view>

namespace examples {

/// How stored pixels differ from the upright picture. Rows and columns are the stored ones.
struct Orientation {
  bool transposed = false;
  bool rows_reversed = false;
  bool columns_reversed = false;
};

/// 0 if the bytes end too soon.
inline std::size_t unsigned_at(std::string_view bytes, std::size_t at, std::size_t size, bool big_endian) {
  if (at + size > bytes.size()) return 0;
  std::size_t value = 0;
  for (std::size_t i = 0; i < size; ++i) {
    value = value << 8 | static_cast<unsigned char>(bytes[at + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

/// Exif data is a TIFF header and a directory of 12-byte entries.
inline Orientation exif_orientation(std::string_view tiff) {
  constexpr std::size_t orientation_tag = 0x112;
  const auto read = [&](std::size_t at, std::size_t size) {
    return unsigned_at(tiff, at, size, tiff.starts_with("MM"));
  };
  const std::size_t directory = read(4, 4);
  for (std::size_t index = 0; index < read(directory, 2); ++index) {
    const std::size_t entry = directory + 2 + 12 * index;
    if (read(entry, 2) != orientation_tag) continue;
    const std::size_t code = read(entry + 8, 2);
    return {.transposed = code >= 5 && code <= 8,
            .rows_reversed = code == 3 || code == 4 || code == 6 || code == 7,
            .columns_reversed = code == 2 || code == 3 || code == 7 || code == 8};
  }
  return {};
}

/// Upright for any other file, and for one whose Exif data makes no sense.
inline Orientation jpeg_orientation(std::string_view file) {
  constexpr std::string_view exif_mark("Exif\0\0", 6);
  if (!file.starts_with("\xFF\xD8")) return {};
  for (std::size_t at = 2; at + 4 <= file.size() && file[at] == '\xFF' && file[at + 1] != '\xDA';) {
    const std::size_t size = unsigned_at(file, at + 2, 2, true);
    const std::string_view segment = file.substr(at + 4, size - 2);
    if (file[at + 1] == '\xE1' && segment.starts_with(exif_mark)) return exif_orientation(segment.substr(6));
    at += 2 + size;
  }
  return {};
}

}  // namespace examples
