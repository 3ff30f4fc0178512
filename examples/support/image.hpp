// An image file in, a network's input out, with the pixels that timm gets from Pillow.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace examples {

struct Image {
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::vector<std::uint8_t> rgb;  ///< row by row
};

/// Any format of stb_image's. Transparency is dropped, and a JPEG is turned upright as its Exif data says.
Image load_image(const std::string& path);

struct Preprocessing {
  std::int64_t side = 224;
  double crop_fraction = 1;  ///< of the shorter side
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> deviation{1, 1, 1};
};

/// From a timm model's config.json, which must describe inputs of `side` by `side` pixels.
Preprocessing read_preprocessing(const std::string& path, std::int64_t side);

/// Resizes (bicubic, antialiased), crops the centre and normalises: (3, side, side).
std::vector<float> preprocess(const Image& image, const Preprocessing& how);

}  // namespace examples
